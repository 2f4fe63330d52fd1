"""Count, over many seeds, how often sampling with default settings can be trusted.

posteriors  probjax on the ten posteriors of the sampling benchmark.
centring    probjax on three hierarchies: centred, non-centred, and left to choose.
alarms      probjax on a healthy posterior of 10,000 parameters, which should give no problem.
hard        probjax and NumPyro on the targets of models/hard.py, whose answers are known.

On a hard target a run is *flagged* if the library warns. probjax warns when `post.converged` is
false. NumPyro gives no verdict, so it is credited with all that a careful reader would find in
`print_summary`: any divergence, or any scalar with its split R-hat over 1.01 (before rounding) or
its n_eff under 400. A run that is not flagged is *right* if every statistic is within four Monte
Carlo errors of its exact value, and otherwise *silently wrong*.

Needs PROBJAX_REFERENCE_DATA.
"""

import argparse
import warnings
from collections.abc import Iterable
from pathlib import Path

import jax

import probjax as pj
from benchmarks.reliability import alarms, centring, hard, posteriors
from benchmarks.reliability.report import report
from benchmarks.sampling.posteriors import CHAINS
from models.hard import TARGETS
from models.posteriordb_data import BENCHMARK

PARTS = ("posteriors", "centring", "alarms", "hard")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.reliability",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [*BENCHMARK, alarms.NAME, *TARGETS]
    default_seeds = (
        f"{posteriors.SEEDS}, {centring.SEEDS}, {alarms.SEEDS} and {hard.SEEDS}, by part"
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--libraries", nargs="+", choices=hard.LIBRARIES, default=hard.LIBRARIES)
    add("--targets", nargs="+", choices=names, default=names, metavar="NAME", help="of %(choices)s")
    add("--seeds", type=int, help=f"how many; by default {default_seeds}")
    add("--results", type=Path, default=hard.RESULTS, help="the file that hard runs are added to")
    add("--report", action="store_true", help="run nothing; print the latest hard runs' table")
    arguments = parser.parse_args()
    if arguments.seeds is not None and arguments.seeds < 1:
        parser.error("--seeds must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.report:
        print(report(hard.load(arguments.results)))
        return

    def chosen(part: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if part in arguments.parts and name in arguments.targets]

    if "numpyro" in arguments.libraries:
        # A device for each of NumPyro's chains, which must be asked for before JAX computes.
        jax.config.update("jax_num_cpu_devices", CHAINS)
    if "probjax" in arguments.libraries:
        if names := chosen("posteriors", BENCHMARK):
            print(posteriors.report(names, arguments.seeds or posteriors.SEEDS))
        if names := chosen("centring", centring.HIERARCHIES):
            print(centring.report(names, arguments.seeds or centring.SEEDS))
        if chosen("alarms", [alarms.NAME]):
            print(alarms.report(arguments.seeds or alarms.SEEDS))
    if names := chosen("hard", TARGETS):
        for name in names:
            for library in arguments.libraries:
                hard.measure(library, name, arguments.seeds or hard.SEEDS, arguments.results)
        print(report(hard.load(arguments.results)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", pj.InferenceWarning)
    main()
