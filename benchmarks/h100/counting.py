"""Count the kernels and the memory traffic in the text of a program that XLA has optimised.

A *kernel* is an instruction that a GPU must launch: a fusion, a copy, or a call to a library,
which counts as one however many it launches in its turn. Its *bytes* are those that it reads and
writes once each, as if a cache held everything within a kernel and nothing between two:

- A slice, a dynamic slice or a gather reads the entries that it takes.
- A dynamic update or a scatter that ends a kernel works in place, and writes only its rows. A
  scatter that adds to them reads them too. Where XLA cannot work in place it has put in a copy.
- A copy, a select or any other operation over a whole buffer moves all of it.

A *turn* of a loop is its body and its condition. A conditional counts as its dearest branch. The
host must read the predicate of every loop whose number of turns XLA does not know, and of every
conditional. A scatter is not deterministic if it adds floats at indices not declared unique.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_FREE |= {"after-all", "add-dependency", "partition-id", "replica-id", "async-done", "copy-done"}
_READS_EVERYTHING = {"reduce", "reduce-window", "dot", "convolution", "sort", "custom-call", "scan"}
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+\w*)\[([\d,]*)\]")
_HEADER = re.compile(r"(ENTRY )?%?([\w.\-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%?([\w.\-]+) = (.*?) ([a-z][a-z\d\-]*)\((.*?)\)(,.*)?$")
_NAME = re.compile(r"%([\w.\-]+)")
_CALLED = re.compile(r"(?:calls|to_apply|\w+_computation)=%[\w.\-]+|branch_computations=\{.*?\}")


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def arrays(self) -> list[tuple[int, int]]:
        """The entries of each array in the result, and the bytes of an entry."""
        return [
            (math.prod(map(int, filter(None, sizes.split(",")))), _width(dtype))
            for dtype, sizes in _ARRAY.findall(self.shape)
        ]

    @property
    def entries(self) -> int:
        return max((entries for entries, _ in self.arrays), default=0)

    @property
    def bytes(self) -> int:
        return sum(entries * width for entries, width in self.arrays)

    @property
    def called(self) -> list[str]:
        return _NAME.findall(" ".join(_CALLED.findall(self.attributes)))

    def attribute(self, pattern: str) -> str | None:
        found = re.search(pattern, self.attributes)
        return found and found[1]


# Instructions by name, each after its operands, and the root last.
Computation = dict[str, Instruction]
Module = dict[str, Computation]


@dataclass(frozen=True)
class Kernel:
    name: str
    shape: str
    bytes: int


@dataclass(frozen=True)
class Block:
    """A whole program or one turn of a loop. Its kernels leave out those of its inner `loops`."""

    kernels: list[Kernel]
    loops: list["Block"]
    turns: int | None = 1  # None where the data decide.

    @property
    def bytes(self) -> int:
        return sum(kernel.bytes for kernel in self.kernels)

    def nested(self, depth: int = 0) -> Iterator[tuple[int, "Block"]]:
        """This block and all those inside it, with their depths."""
        yield depth, self
        for loop in self.loops:
            yield from loop.nested(depth + 1)

    def total(self) -> tuple[int, int]:
        """Kernels and bytes with the inner loops', taking one turn where the data decide."""
        kernels, moved = len(self.kernels), self.bytes
        for loop in self.loops:
            inner_kernels, inner_bytes = loop.total()
            kernels += (loop.turns or 1) * inner_kernels
            moved += (loop.turns or 1) * inner_bytes
        return kernels, moved


@dataclass(frozen=True)
class Counts:
    program: Block
    host_reads: int  # Loops and conditionals whose predicate the host must read.
    unordered_scatters: int

    @property
    def step(self) -> Block:
        """A turn of the outer loop that has most kernels, or the program if it has no loop."""
        return max(self.program.loops, key=Block.total, default=self.program)


def count(text: str) -> Counts:
    """The counts of `Compiled.as_text()`."""
    module, entry = _parse(text)
    everything = [one for computation in module.values() for one in computation.values()]
    return Counts(
        program=_block(module, [entry]),
        host_reads=sum(map(_asks_the_host, everything)),
        unordered_scatters=sum(_is_unordered(module, one) for one in everything),
    )


def _parse(text: str) -> tuple[Module, str]:
    """The computations, and the name of the outermost."""
    module: Module = {}
    entry = current = root = ""
    for line in text.splitlines():
        if header := _HEADER.match(line):
            current = header[2]
            module[current] = {}
            entry = current if header[1] else entry
        elif found := _INSTRUCTION.match(line):
            is_root, name, shape, opcode, operands, attributes = found.groups("")
            root = name if is_root else root
            module[current][name] = Instruction(
                name, shape, opcode, _NAME.findall(operands), attributes
            )
        elif line == "}":
            module[current][root] = module[current].pop(root)
    return module, entry


def _width(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def _block(module: Module, names: list[str], turns: int | None = 1) -> Block:
    kernels, loops = [], []
    for computation in map(module.__getitem__, names):
        for one in computation.values():
            if one.opcode == "while":
                parts = [one.attribute(rf"{part}=%([\w.\-]+)") for part in ("body", "condition")]
                known = _known_turns(one)
                # With a known number of turns, the condition is never run.
                loops.append(_block(module, parts if known is None else parts[:1], known))
            elif one.opcode in ("call", "async-start", "conditional"):
                inner = max((_block(module, [name]) for name in one.called), key=Block.total)
                kernels += inner.kernels
                loops += inner.loops
            elif one.opcode not in _FREE:
                kernels.append(Kernel(one.name, one.shape, _traffic(module, computation, one)))
    return Block(kernels, loops, turns)


def _known_turns(loop: Instruction) -> int | None:
    turns = loop.attribute(r'"known_trip_count":\{"n":"(\d+)"')
    return None if turns is None else int(turns)


def _asks_the_host(one: Instruction) -> bool:
    return one.opcode == "conditional" or (one.opcode == "while" and _known_turns(one) is None)


def _is_unordered(module: Module, one: Instruction) -> bool:
    if one.opcode != "scatter" or "unique_indices=true" in one.attributes:
        return False
    return _combines(module, one) and one.shape.lstrip("(").startswith(("f", "bf", "c"))


def _combines(module: Module, scatter: Instruction) -> bool:
    """Whether a scatter reads the entries that it writes."""
    return any(one.opcode not in _FREE for one in module[scatter.called[0]].values())


def _traffic(module: Module, around: Computation, kernel: Instruction) -> int:
    if kernel.opcode == "fusion":
        return _fused_traffic(module, module[kernel.called[0]])
    inputs = {
        name: Instruction(name, around[name].shape, "parameter", [], "") for name in kernel.operands
    }
    return _fused_traffic(module, inputs | {kernel.name: kernel})


def _fused_traffic(module: Module, fused: Computation) -> int:
    """Work back from what a kernel writes to how many entries of each input that takes."""
    needed: Counter[str] = Counter()
    moved = 0
    for result in _results(fused, list(fused.values())[-1]):
        if result.opcode == "dynamic-update-slice":
            moved += _updated_in_place(fused, result, needed)
        elif result.opcode == "scatter":
            buffers = len(result.operands) // 2
            for name in result.operands[buffers:]:
                needed[name] += fused[name].entries
            rows = sum(fused[name].bytes for name in result.operands[buffers + 1 :])
            moved += rows * (2 if _combines(module, result) else 1)
        else:
            needed[result.name] += result.entries
            moved += _written(result)
    for one in reversed(fused.values()):
        if not (entries := min(needed[one.name], one.entries)):
            continue
        if one.opcode == "parameter":
            moved += one.bytes * entries // one.entries
        for name in one.operands:
            needed[name] += fused[name].entries if one.opcode in _READS_EVERYTHING else entries
    return moved


def _results(fused: Computation, root: Instruction) -> list[Instruction]:
    if root.opcode in ("tuple", "bitcast"):
        return [one for name in root.operands for one in _results(fused, fused[name])]
    return [root]


def _updated_in_place(fused: Computation, update: Instruction, needed: Counter[str]) -> int:
    """The bytes that it writes. What it reads is added to `needed`."""
    buffer, row, *indices = update.operands
    for name in (row, *indices):
        needed[name] += fused[name].entries
    source, *_ = _results(fused, fused[buffer])
    if source.opcode == "parameter":
        return fused[row].bytes
    needed[buffer] += update.entries  # The kernel works the whole buffer out first.
    return update.bytes


def _written(result: Instruction) -> int:
    """A library's call returns its workspace last, as bytes. That is not counted."""
    if result.opcode == "custom-call" and re.search(r", [su]8\[\d+\]\S*\)$", result.shape):
        return sum(entries * width for entries, width in result.arrays[:-1])
    return result.bytes
