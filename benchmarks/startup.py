"""A small script's later runs, beside importing JAX and pandas: python -m benchmarks.startup."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.sampling.measure import ROOT

RUNS = 9
IMPORTS = "import jax, pandas"
SCRIPT = """
import probjax as pj

@pj.model
def line(m, x, y):
    a, b = m.param("a", pj.Normal(0, 10)), m.param("b", pj.Normal(0, 10))
    m.observe("y", pj.Normal(a + b * x, m.param("sigma", pj.HalfNormal(5))), y)

print(pj.sample(line([0, 1, 2, 3, 4, 5, 6, 7], [1.1, 2.9, 5.2, 6.8, 9.3, 10.7, 13.4, 14.8])))
"""


def main() -> None:
    compileall.compile_dir(ROOT / "probjax", quiet=2)
    with tempfile.TemporaryDirectory() as cache:

        def seconds(code: str) -> float:
            environment = os.environ | {"PROBJAX_CACHE_DIR": cache}
            start = time.perf_counter()
            command = [sys.executable, "-c", code]
            subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
            return time.perf_counter() - start

        first = seconds(SCRIPT)
        pairs = [(seconds(IMPORTS), seconds(SCRIPT)) for _ in range(RUNS)]
    imports, later = map(statistics.median, zip(*pairs, strict=True))
    print(f"imports {imports:.2f} s, first run {first:.2f} s, later runs {later:.2f} s")
    print(f"ratio {later / imports:.2f}")


if __name__ == "__main__":
    main()
