"""The kernels of a program compiled for a GPU: the work and the bytes of each, and a guess at time.

docs/performance.md gives the method. Its rates are assumptions that no card has checked.
"""

import math
import re
from typing import NamedTuple

from vlmo_jax.distributed.cost import Chip
from vlmo_jax.planning.hlo import COLLECTIVES, Computation, Instruction, Program

KINDS = ("matrix", "attention", "other")
NOT_KERNELS = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "async-done"}
PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
# The shares of a card's stated rates that a kernel is taken to reach. On an H100 they come to
# 2.8 TB/s, 650 TFLOP/s in cuBLAS and 250 in cuDNN's attention.
BANDWIDTH_SHARE = 2.8 / 3.352
FLOPS_SHARE = {"matrix": 650 / 989, "attention": 250 / 989, "other": 1.0}
LAUNCH_SECONDS = 2e-6


class Kernel(NamedTuple):
    """An instruction that the card runs. `flops` and `bytes` are those of one run."""

    name: str
    kind: str
    runs: int
    flops: int
    bytes: int

    def estimated_seconds(self, chip: Chip) -> float:
        """Of all its runs. Each is bound by memory, by arithmetic or by the launch."""
        moving = self.bytes / (BANDWIDTH_SHARE * chip.bandwidth)
        working = self.flops / (FLOPS_SHARE[self.kind] * chip.flops)
        return self.runs * max(moving, working, LAUNCH_SECONDS)


def kernels(program: Program) -> list[Kernel]:
    """Collectives are left out: `Program.traffic` counts them."""
    return [
        _kernel(program, instruction, computation, runs)
        for instruction, computation, runs in program.walk()
        if instruction.opcode not in NOT_KERNELS and not instruction.opcode.startswith(COLLECTIVES)
    ]


def totals(found: list[Kernel], chip: Chip) -> dict[str, dict[str, float]]:
    """The sums for each of KINDS, and for "all"."""
    groups = {kind: [kernel for kernel in found if kernel.kind == kind] for kind in KINDS}
    return {
        kind: {
            "count": sum(kernel.runs for kernel in group),
            "flops": sum(kernel.runs * kernel.flops for kernel in group),
            "bytes": sum(kernel.runs * kernel.bytes for kernel in group),
            "estimated_seconds": sum(kernel.estimated_seconds(chip) for kernel in group),
        }
        for kind, group in (groups | {"all": found}).items()
    }


def _kernel(program: Program, call: Instruction, around: Computation, runs: int) -> Kernel:
    if call.opcode == "fusion":
        fused = program.computations[call.callee]
        flops = sum(_product_flops(each, fused) for each in fused.values() if each.opcode == "dot")
        return Kernel(call.name, "matrix" if flops else "other", runs, flops, _fusion_bytes(fused))

    read = sum(around[name].bytes for name in call.operands)
    target = call.attribute(r'custom_call_target="([^"]+)"')
    if not target.startswith(("__cublas", "__cudnn$fmha")):
        read = call.bytes if call.opcode in PARTIAL_READS else read
        return Kernel(call.name, "other", runs, 0, read + call.bytes)
    moved = read + sum(shape.bytes for shape in call.results[:-1])  # the last is a workspace
    if target.startswith("__cublas"):
        return Kernel(call.name, "matrix", runs, _product_flops(call, around), moved)
    queries, keys = (around[name].results[0] for name in call.operands[:2])
    products = 5 if target.endswith("Backward") else 2  # the backward pass makes the scores again
    return Kernel(call.name, "attention", runs, products * 2 * queries.size * keys.sides[1], moved)


def _product_flops(product: Instruction, around: Computation) -> int:
    left = around[product.operands[0]].results[0]
    axes = product.attribute(r'lhs_contracting_dim\w+(?:=\{|":\[)([\d,"]*)')
    terms = math.prod(left.sides[int(axis)] for axis in re.findall(r"\d+", axes))
    return 2 * terms * product.results[0].size


def _fusion_bytes(fused: Computation) -> int:
    """Its inputs and outputs, or only the slices that it reads or updates of them."""
    users: dict[str, list[Instruction]] = {name: [] for name in fused}
    for instruction in fused.values():
        for operand in set(instruction.operands):
            users[operand].append(instruction)

    def read(array: Instruction) -> int:
        return min(array.bytes, sum(read_by(user, array) for user in users[array.name]))

    def read_by(user: Instruction, array: Instruction) -> int:
        if user.opcode == "bitcast" and users[user.name]:
            return read(user)
        if user.operands[0] == array.name and user.opcode in PARTIAL_READS:
            return user.bytes
        if user.operands[0] == array.name and user.opcode == "dynamic-update-slice":
            return 0  # it is updated in place
        return array.bytes

    def written(result: Instruction) -> int:
        if result.opcode in ("tuple", "bitcast"):
            return sum(written(fused[name]) for name in result.operands)
        if result.opcode == "dynamic-update-slice":
            return fused[result.operands[1]].bytes
        return result.bytes

    *_, root = fused.values()
    return written(root) + sum(read(each) for each in fused.values() if each.opcode == "parameter")
