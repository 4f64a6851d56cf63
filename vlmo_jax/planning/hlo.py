"""Reads the text of a compiled XLA program (HLO): its instructions, and how often each runs."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.M | re.S)
INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*)?$", re.M)
ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
COLLECTIVES = ("all-gather", "all-reduce", "reduce-scatter", "all-to-all", "collective-permute")


class Shape(NamedTuple):
    """An array's type and sides."""

    dtype: str
    bits: int
    sides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.sides)

    @property
    def bytes(self) -> int:
        return self.size * self.bits // 8


class Instruction(NamedTuple):
    """One line of a program: `%name = results opcode(arguments), attributes`."""

    name: str
    results: tuple[Shape, ...]
    opcode: str
    arguments: str
    attributes: str

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%([\w.-]+)", self.arguments)

    @property
    def bytes(self) -> int:
        return sum(shape.bytes for shape in self.results)

    def attribute(self, pattern: str) -> str:
        """The pattern's one group, or "" where the attributes do not match it."""
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""

    @property
    def callee(self) -> str:
        return self.attribute(r"(?:body|calls|to_apply)=%([\w.-]+)")


Computation = dict[str, Instruction]  # by name, with the result last


class Program:
    """The computations of `compiled.as_text()`."""

    def __init__(self, text: str) -> None:
        self.computations: dict[str, Computation] = {}
        for is_entry, name, body in COMPUTATION.findall(text):
            self.computations[name] = {
                name: Instruction(name, _shapes(results), *rest)
                for name, results, *rest in INSTRUCTION.findall(body)
            }
            if is_entry:
                self.entry = name

    def walk(
        self, into_fusions: bool = False, start: str = "", runs: int = 1
    ) -> Iterator[tuple[Instruction, Computation, int]]:
        """Each instruction, the computation that holds it, and how many times it runs."""
        callers = {"while", "call", "async-start"} | ({"fusion"} if into_fusions else set())
        computation = self.computations[start or self.entry]
        for instruction in computation.values():
            if instruction.opcode in callers:
                repeats = runs * self._trips(instruction)
                yield from self.walk(into_fusions, instruction.callee, repeats)
            else:
                yield instruction, computation, runs

    def collectives(self) -> Iterator[tuple[str, Instruction, int]]:
        """The kind of each collective, the instruction that gives its result, and its runs."""
        for instruction, _, runs in self.walk(into_fusions=True):
            kind = instruction.opcode.removesuffix("-done")
            if kind in COLLECTIVES:
                yield kind, instruction, runs

    def traffic(self) -> dict[str, int]:
        """The bytes that one device receives, by kind of collective."""
        received: Counter[str] = Counter()
        for kind, instruction, runs in self.collectives():
            received[kind] += runs * instruction.bytes
        return dict(received)

    def _trips(self, instruction: Instruction) -> int:
        """A compiler states a loop's count, or leaves it as the bound in the loop's condition."""
        if known := instruction.attribute(r'"known_trip_count":\{"n":"(\d+)"'):
            return int(known)
        condition = self.computations.get(instruction.attribute(r"condition=%([\w.-]+)"), {})
        constants = [each.arguments for each in condition.values() if each.opcode == "constant"]
        return max((int(bound) for bound in constants if bound.isdigit()), default=1)


def _shapes(text: str) -> tuple[Shape, ...]:
    return tuple(
        Shape(dtype, int(bits or 8), tuple(map(int, re.findall(r"\d+", sides))))
        for dtype, bits, sides in ARRAY.findall(text)
    )
