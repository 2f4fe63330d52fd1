import subprocess
import sys
import time

import pytest

from probjax.runtime import progress
from probjax.runtime.progress import progress_bar

# tqdm chooses its bar as it is imported, so the notebook's needs a process of its own.
IN_A_NOTEBOOK = """
import runpy, sys
import tqdm.auto, tqdm.notebook

tqdm.auto.tqdm = tqdm.notebook.tqdm
progress_bar = runpy.run_path(sys.argv[1])["progress_bar"]
with progress_bar(0, "sampling", None) as bar:
    bar.delay = bar.mininterval = 0
    meter = bar.container.children[1]
    for bar.total in (10, 20, 20):
        bar.update(5)
        print(meter.value / meter.max, repr(meter.bar_style))
print(bar.container.comm is None)
"""


@pytest.mark.slow
def test_a_widget_follows_a_total_that_grows_and_goes_when_the_job_ends_early():
    pytest.importorskip("ipywidgets")
    command = [sys.executable, "-c", IN_A_NOTEBOOK, progress.__file__]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert shown.splitlines() == ["0.5 ''", "0.5 ''", "0.75 ''", "True"]


@pytest.mark.parametrize("shown", [None, False, True])
def test_a_short_count_with_no_end_shows_only_on_request(shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_HIDDEN", 1e9)
    with progress_bar(None, "fitting", shown) as bar:
        bar.update()
        bar.set_postfix_str("loss 3")
    text = capsys.readouterr().err
    assert ("fitting: 1it" in text and "loss 3" in text) if shown else text == ""


def test_slow_steps_show_after_fast_ones(capsys):
    with progress_bar(2000, "sampling", True) as bar:
        bar.mininterval = 1e-3
        for steps in (1000, 1):
            time.sleep(2e-3)
            bar.update(steps)
        assert "1001/2000" in capsys.readouterr().err
