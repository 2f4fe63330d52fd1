"""Regenerate long_runs.json, the reference where posteriordb has no draws.

python -m benchmarks.sampling.long_runs [POSTERIOR ...]
"""

import importlib
import json
import os
import re
import sys

from benchmarks.sampling.libraries import LIBRARIES
from benchmarks.sampling.moments import summarise, thinned
from benchmarks.sampling.posteriors import CHAINS, QUANTITIES, load_data
from benchmarks.sampling.reference import LONG_RUNS

ACCEPT = 0.9
SEED = 12345
# The peer, and its draws a chain.
RUNS = {
    "irt_2pl": ("stan", 5000),
    "radon": ("stan", 5000),
    "radon_all": ("nutpie", 10000),
    "grouseticks": ("nutpie", 20000),
    "volatility": ("numpyro", 3000),
    "nyc": ("nutpie", 4000),
    "uk_drivers": ("numpyro", 3000),
    "sat": ("nutpie", 3000),
    "discoveries": ("numpyro", 1500),
    "election88": ("nutpie", 1000),
}


def main(names: list[str]) -> None:
    os.environ["JAX_NUM_CPU_DEVICES"] = str(CHAINS)
    for name in names:
        library, draws = RUNS[name]
        entry = LIBRARIES[library]
        module = importlib.import_module(f"benchmarks.sampling.libraries.{entry.module}")
        sample = module.build(name, load_data(name), draws=draws, accept=ACCEPT, **entry.options)
        result = sample(SEED)
        kept = {key: thinned(result.draws[key], first_axis=2) for key in QUANTITIES[name]}
        settings = {"library": library, "chains": CHAINS, "draws": draws, "accept": ACCEPT}
        contents = json.loads(LONG_RUNS.read_text())
        contents[name] = {**settings, **result.notes, "moments": summarise(kept)}
        text = json.dumps(contents, indent=1)
        one_line_lists = re.sub(r"\[[^]]*]", lambda match: "".join(match[0].split()), text)
        LONG_RUNS.write_text(one_line_lists + "\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(RUNS))
