"""Compile the hot programs for an H100, with no card: python -m benchmarks.h100 [job ...].

It needs `jax[cuda13]`. Each job runs on the CPU, taking the paths that it would take on a GPU
(`recording.py`). Its programs are compiled again for the card (`device.py`), and their kernels and
bytes are counted (`counting.py`, which gives the rules). Nothing is run on a GPU, or timed.

A step is a turn of the program's main loop, or the whole program if it has none. An inner loop adds
all its turns if their number is known, and otherwise one. If a job says that a turn takes several
steps, they share its cost. Below each line are the program's parts.
"""

import argparse
import contextlib
from pathlib import Path

from benchmarks.h100.counting import Counts, count
from benchmarks.h100.device import compile_for_h100, without_a_card
from benchmarks.h100.recording import with_xla_sums

_COLUMNS = "{:<44}{:>9}{:>12}{:>14}{:>12}{:>20}"
_TITLES = ("", "kernels", "MB a step", "temporary MB", "host reads", "unordered scatters")


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.3f}"


def print_parts(counts: Counts, with_kernels: bool) -> None:
    for depth, block in counts.program.nested():
        turns = "turns set by the data" if block.turns is None else f"{block.turns:,} turns"
        label = "  " * depth + (f"  loop, {turns}" if depth else "  outside loops")
        print(
            _COLUMNS.format(label, len(block.kernels), megabytes(block.bytes), *[""] * 3).rstrip()
        )
        for kernel in block.kernels if with_kernels else ():
            print(f"{megabytes(kernel.bytes):>65}  {kernel.name} {kernel.shape[:120]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help="parts of the names of the jobs; by default, all")
    parser.add_argument("--kernels", action="store_true", help="list every kernel")
    parser.add_argument("--save", type=Path, help="a folder for the text of each program")
    parser.add_argument("--xla-sums", action="store_true", help="leave out probjax's sums by group")
    options = parser.parse_args()

    without_a_card()
    from benchmarks.h100.jobs import JOBS  # Making a model may start JAX.

    chosen = [name for name in JOBS if any(part in name for part in options.jobs or [""])]
    if not chosen:
        parser.error(f"The jobs are {', '.join(JOBS)}.")
    print(_COLUMNS.format(*_TITLES))
    for name in chosen:
        with with_xla_sums() if options.xla_sums else contextlib.nullcontext():
            programs = JOBS[name]()
        for number, program in enumerate(programs):
            compiled = compile_for_h100(program)
            text = compiled.as_text()
            if options.save:
                options.save.mkdir(parents=True, exist_ok=True)
                (options.save / f"{name}-{number}-{program.name}.txt").write_text(text)
            counts = count(text)
            kernels, moved = (total / program.steps_a_turn for total in counts.step.total())
            temporary = compiled.memory_analysis().temp_size_in_bytes
            figures = (f"{kernels:g}", megabytes(moved), megabytes(temporary))
            faults = (counts.host_reads, counts.unordered_scatters)
            print(_COLUMNS.format(f"{name}: {program.name}", *figures, *faults), flush=True)
            print_parts(counts, options.kernels)


if __name__ == "__main__":
    main()
