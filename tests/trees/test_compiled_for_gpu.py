"""What XLA makes of a fit for an H100. These are counts, so they do not vary as times would."""

import json
import subprocess
import sys

import gpu_program
import pytest
from helpers import thorough

from shardfit.native import library_path

LOOPS = """
%step (a: s32[]) -> s32[] {
  %a = s32[] parameter(0)
  %sum = s32[] fusion(%a), kind=kLoop, calls=%inner
  ROOT %found = (s32[], s64[2]) custom-call(%sum), custom_call_target="search"
}
%more (a: s32[]) -> pred[] {
  ROOT %below = pred[] fusion(%a), kind=kLoop, calls=%inner
}
%round (a: s32[]) -> s32[] {
  %kept = s32[] copy(%a)
  %fixed = s32[] while(%kept), condition=%more, body=%step, c={"known_trip_count":{"n":"7"}}
  %open = s32[] while(%fixed), condition=%more, body=%step
  ROOT %all = (s32[]) tuple(%open)
}
ENTRY %main (a: s32[]) -> s32[] {
  %once = s32[] copy(%a)
  ROOT %rounds = s32[] while(%once), condition=%more, body=%round
}
"""


def test_operations_count_as_often_as_their_loops_turn():
    assert gpu_program.operations_of_round(LOOPS, steps=10) == 1 + 7 * 2 + 10 * (2 + 1) + 1


@thorough
@pytest.mark.skipif(
    not (gpu_program.PLUGIN.exists() and library_path("cuda")),
    reason="it needs nvcc, and python benchmarks/gpu_program.py --install",
)
def test_usual_fits_launch_few_operations_and_take_little_scratch():
    command = [sys.executable, gpu_program.__file__, "--json", "--repeats=1"]
    figures = json.loads(subprocess.check_output(command))
    for name, most in {"numbers": 210, "categories": 260, "leaves": 1000, "sparse": 400}.items():
        assert 50 < figures[name]["operations"] <= most
    assert figures["leaves"]["steps"] >= 7  # no tree of 255 leaves is shallower
    assert figures["sparse"]["scratch_mb"] <= 20 * 6  # bytes a cell, and millions of cells
