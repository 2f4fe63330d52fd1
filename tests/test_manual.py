"""The manual's code runs, its links lead somewhere, and it lists every public name."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import probjax as pj

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# tests/runtime/test_cluster.py runs the one for several hosts.
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if path.name != "cluster.py")


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.slow
@pytest.mark.unoptimised
@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda page: page.name)
def test_a_page_runs_without_a_warning(page, elsewhere):
    namespace = {}
    for block in code_of(page):
        exec(compile(block, str(page), "exec"), namespace)
    assert namespace["pj"] is pj


@pytest.mark.slow
@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_an_example_runs_without_a_warning(script, elsewhere, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out or any(Path().iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        if section:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert section in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "package", [pj, pj.conjugate, pj.kernels, pj.learn, pj.nn, pj.optimize, pj.plot, pj.scores]
)
def test_the_reference_lists_every_public_name(package):
    listed = re.findall(r"`(?:pj\.)?(\w+)", (ROOT / "docs" / "reference.md").read_text("utf-8"))
    assert set(package.__all__) <= set(listed)
    assert all(hasattr(package, name) for name in package.__all__)


def test_the_readme_quotes_only_figures_of_the_benchmarks_page():
    def figures(text):
        return set(re.findall(r"\d[\d,.]*\d", text))

    headlines = (ROOT / "README.md").read_text("utf-8").split("## Speed")[1].split("\n## ")[0]
    assert figures(headlines)
    assert figures(headlines) <= figures((ROOT / "docs" / "benchmarks.md").read_text("utf-8"))


@pytest.mark.parametrize("page", ["architecture.md", "extending.md", "methods.md"])
def test_the_files_that_a_page_names_exist(page):
    sources = [f"/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("[!.]*/**/*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text("utf-8"))
    assert named
    assert [name for name in named if not any(s.endswith(f"/{name}") for s in sources)] == []


def test_the_site_has_the_help_of_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    shown = set(re.findall(r"^::: [\w.]*\.(\w+)$", pages, re.MULTILINE))
    in_packages = {*pj.distributions.__all__, "kernels"}
    assert {*pj.__all__, *pj.kernels.__all__} - in_packages <= shown
    assert "distributions" in shown
