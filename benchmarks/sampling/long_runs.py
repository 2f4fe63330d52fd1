"""Regenerate long_stan_runs.json, the reference where posteriordb has no draws."""

import json
import re

from cmdstanpy import cmdstan_version

from benchmarks.sampling.libraries import stan_run
from benchmarks.sampling.moments import summarise
from benchmarks.sampling.posteriors import CHAINS
from benchmarks.sampling.reference import LONG_RUNS
from models.posteriordb_data import load_data

DRAWS = 5000
ADAPT_DELTA = 0.9
SEED = 12345


def main() -> None:
    posteriors = {}
    for name in ("irt_2pl", "radon"):
        result = stan_run.build(name, load_data(name), DRAWS, ADAPT_DELTA)(SEED)
        posteriors[name] = {**result.notes, "moments": summarise(result.draws)}
    contents = {
        "command": "python -m benchmarks.sampling.long_runs",
        "cmdstan": ".".join(map(str, cmdstan_version() or ())),
        "settings": {"chains": CHAINS, "draws": DRAWS, "adapt_delta": ADAPT_DELTA, "seed": SEED},
        "posteriors": posteriors,
    }
    text = json.dumps(contents, indent=1)
    one_line_lists = re.sub(r"\[[^]]*]", lambda match: "".join(match[0].split()), text)
    LONG_RUNS.write_text(one_line_lists + "\n")


if __name__ == "__main__":
    main()
