"""The counter of kernels, on a program that is small enough to count by hand."""

import pytest

from vlmo_jax.distributed.cost import CHIPS
from vlmo_jax.planning.hlo import Program
from vlmo_jax.planning.kernels import Kernel, kernels

PROGRAM = """
%one_row (p: f32[9,4], q: f32[9,4], i: s32[]) -> f32[9,4] {
  %p = f32[9,4]{1,0} parameter(0)
  %q = f32[9,4]{1,0} parameter(1)
  %i = s32[] parameter(2)
  %row = f32[1,4]{1,0} dynamic-slice(%p, %i, %i), dynamic_slice_sizes={1,4}
  ROOT %put = f32[9,4]{1,0} dynamic-update-slice(%q, %row, %i, %i)
}
%body (t: (f32[9,4], s32[])) -> f32[9,4] {
  %x = f32[9,4]{1,0} get-tuple-element(%t), index=0
  %n = s32[] get-tuple-element(%t), index=1
  %copy_row = f32[9,4]{1,0} fusion(%x, %x, %n), kind=kLoop, calls=%one_row
}
ENTRY %main (a: bf16[3,5]) -> f32[9,4] {
  %a = bf16[3,5]{1,0} parameter(0)
  %b = bf16[5,7]{1,0} parameter(1)
  %q = bf16[2,4,3,8]{3,2,1,0} parameter(2)
  %k = bf16[2,6,3,8]{3,2,1,0} parameter(3)
  %product = (bf16[3,7]{1,0}, s8[999]{0}) custom-call(%a, %b), \
custom_call_target="__cublas$lt$matmul", backend_config={"lhs_contracting_dimensions":["1"]}
  %attend = (bf16[2,3,4,8]{3,1,2,0}, u8[0]{0}) custom-call(%q, %k, %k), \
custom_call_target="__cudnn$fmhaSoftmax"
  %sum = bf16[3,5]{1,0} all-reduce-start(%a), to_apply=%add
  %summed = bf16[3,5]{1,0} all-reduce-done(%sum)
  %loop = f32[9,4] while(%a), condition=%c, body=%body, \
backend_config={"known_trip_count":{"n":"9"}}
}
"""


def test_work_and_bytes_of_each_kind_of_kernel():
    assert kernels(Program(PROGRAM)) == [
        Kernel("product", "matrix", 1, 2 * 3 * 5 * 7, 2 * (15 + 35 + 21)),
        Kernel("attend", "attention", 1, 4 * 2 * 3 * 4 * 6 * 8, 2 * (2 * 192 + 2 * 288)),
        Kernel("copy_row", "other", 9, 0, 16 + 16 + 4),
    ]
    assert Program(PROGRAM).traffic() == {"all-reduce": 30}


@pytest.mark.parametrize(
    ("kind", "flops", "moved", "seconds"),
    [("matrix", 650e12, 1, 1), ("attention", 500e12, 1, 2), ("other", 0, 2.8e12, 1)],
)
def test_the_slowest_limit_sets_the_estimate(kind, flops, moved, seconds):
    assert Kernel("", kind, 1, flops, moved).estimated_seconds(CHIPS["h100"]) == pytest.approx(
        seconds
    )
