"""Measure effective draws a second, cold and warm, for probjax and its peers on 18 posteriors.

A run is one fresh process: four chains of 1,000 draws, default settings, float64, all cores. Cold
runs from defining the model to having the draws; warm is a second run in that process. ESS is the
least bulk or tail ESS. A run counts only if its means and sds agree with the reference.

Only the best peer on each posterior enters the headline, so two rules save time on the others:

1. Each of the two runs stops at --limit seconds, and building the model at three times that. The
   report gives the ESS that a stopped run needed to be the best; raise the limit if that was
   within reach. When the cold run is stopped, the warm one is taken to be over the limit too.
2. Every peer runs the first seed. The other seeds go only to peers within a factor 1.5 of the best
   on that posterior, cold or warm, unless --every-seed is given. probjax runs them all.

A peer that caches compiled code on disk builds each model once, untimed, before it is measured.
Needs PROBJAX_REFERENCE_DATA, and CMDSTAN for Stan.
"""

import argparse
import compileall
import shlex
import sys
from pathlib import Path

from benchmarks.sampling.libraries import LIBRARIES, has_model
from benchmarks.sampling.measure import PHASES, RESULTS, ROOT, load, measure, save
from benchmarks.sampling.posteriors import QUANTITIES
from benchmarks.sampling.report import report
from benchmarks.sampling.scores import contenders, score
from benchmarks.sampling.worker import PRIMING_SEED

PRIMING_LIMIT = 900.0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sampling",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    add("--posteriors", nargs="+", choices=QUANTITIES, default=list(QUANTITIES))
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="positive; default 1 2 3")
    add("--limit", type=float, default=40.0, help="seconds for a cold or warm run; default 40")
    add("--every-seed", action="store_true", help="run all seeds for all peers")
    add("--resume", action="store_true", help="skip the runs that are already recorded")
    add("--primed", action="store_true", help="the peers' on-disk caches are already filled")
    add("--prefix", type=shlex.split, default=[], help='put before each run: "taskset -c 0,1"')
    add("--results", type=Path, default=RESULTS, help="the file that records are added to")
    add("--report", action="store_true", help="measure nothing; print the latest records' tables")
    arguments = parser.parse_args()
    if min(arguments.seeds) < 1 or arguments.limit <= 0:
        parser.error("--seeds and --limit must be positive")
    return arguments


def run_seed(arguments: argparse.Namespace, posterior: str, seed: int, primed: set[str]) -> None:
    records, libraries, first = load(arguments.results), arguments.libraries, arguments.seeds[0]
    libraries = [name for name in libraries if has_model(name, posterior)]
    if seed != first and not arguments.every_seed:
        wanted = contenders(score(records), posterior, first) | {"probjax"}
        libraries = [name for name in libraries if name in wanted]
    if arguments.resume:
        done = {r["library"] for r in records if (r["posterior"], r["seed"]) == (posterior, seed)}
        libraries = [name for name in libraries if name not in done]
    for library in libraries:
        entry = LIBRARIES[library]
        if entry.caches_on_disk and not arguments.primed and entry.module not in primed:
            measure(library, posterior, PRIMING_SEED, PRIMING_LIMIT, arguments.prefix)
            primed.add(entry.module)
        record = measure(library, posterior, seed, arguments.limit, arguments.prefix)
        save(record, arguments.results)
        outcomes = [
            f"{phase} {record[phase]['seconds']:.2f} s"
            if "seconds" in record[phase]
            else f"{phase} {record[phase]['status']}"
            for phase in PHASES
        ]
        print(posterior, library, f"seed {seed}:", ", ".join(outcomes), file=sys.stderr)
        sys.stderr.write(record.get("error", ""))


def main() -> None:
    arguments = parse_arguments()
    if not arguments.report:
        for package in ("probjax", "models", "benchmarks"):
            compileall.compile_dir(ROOT / package, quiet=2)
        for posterior in arguments.posteriors:
            primed: set[str] = set()
            for seed in arguments.seeds:
                run_seed(arguments, posterior, seed, primed)
    print(report(load(arguments.results)))


if __name__ == "__main__":
    main()
