"""Serial loads and fences, in code whose answer is plain from its PTX."""

import math
from dataclasses import replace

import pytest

from tools.common.programs import run
from tools.common.sass import disassemble
from tools.counts.epilogues import serial_loads, wide_fences

KERNEL = """
.version 8.4
.target sm_90a
.address_size 64
.visible .entry probe(.param .u64 start) .reqntid 128 {{
  .reg .u64 %p, %a, %b, %c;
  .reg .pred %go;
  ld.param.u64 %p, [start];
  mov.u64 %a, %p;
  {}
  st.global.u64 [%p], %a;
  ret;
}}
"""
CHASE = "ld.global.u64 %a, [%a];"
TOGETHER = """
  ld.global.u64 %a, [%p + 64]; ld.global.u64 %b, [%p + 128]; ld.global.u64 %c, [%p + 192];
  xor.b64 %a, %a, %b; xor.b64 %a, %a, %c;
"""
# The store may change what the next load reads, so ptxas cannot issue the loads together.
AFTER_STORE = "ld.global.u64 %b, [%p + 64]; st.global.u64 [%a], %b;"
BRANCH = f"setp.eq.u64 %go, %a, 8; @%go bra other; {CHASE * 6} bra end; other: {CHASE} end:"


@pytest.fixture
def assemble(tmp_path):
    def assemble(body):
        (tmp_path / "probe.ptx").write_text(KERNEL.format(body))
        run("ptxas", "-arch=sm_90a", tmp_path / "probe.ptx", "-o", tmp_path / "probe.cubin")
        return disassemble(tmp_path / "probe.cubin")["probe"]

    return assemble


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        ("", 0),
        (CHASE * 4, 4),
        (TOGETHER, 1),
        (TOGETHER + CHASE, 2),
        (CHASE + AFTER_STORE * 3, 3),
        ("atom.global.exch.b64 %a, [%p], 1;" + CHASE, 2),
        (BRANCH, 6),
        (f"again: {CHASE} setp.ne.u64 %go, %a, 0; @%go bra again;", math.inf),
    ],
    ids=["none", "chase", "together", "both", "stores", "atomic", "branch", "loop"],
)
def test_round_trips(assemble, body, trips):
    assert serial_loads(assemble(body)) == trips


@pytest.mark.parametrize(
    ("fence", "count"), [("fence.acq_rel.cta;", 0), ("fence.acq_rel.gpu;", 1), ("membar.sys;", 1)]
)
def test_fences(assemble, fence, count):
    assert wide_fences(assemble(CHASE + fence + CHASE)) == count


def test_only_what_follows_a_wgmma_counts(assemble):
    kernel = assemble(CHASE + "fence.acq_rel.gpu;" + CHASE * 4)
    assert (serial_loads(kernel), wide_fences(kernel)) == (5, 1)
    third = [index for index, one in enumerate(kernel.instructions) if one.name == "LDG"][2]
    kernel.instructions[third] = replace(kernel.instructions[third], opcode="HGMMA.64x8x16")
    assert (serial_loads(kernel), wide_fences(kernel)) == (2, 0)
