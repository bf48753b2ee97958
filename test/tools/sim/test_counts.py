"""The report's counts, on kernels where each can be worked out on paper."""

import numpy as np
import pytest

from sim.ptx import HEADER, kernel, wait
from tools.calibration import witnesses
from tools.common.cuda import Launch

VECTORS = {4: ("u32", "%r1"), 8: ("v2.u32", "{%r1, %r2}"), 16: ("v4.u32", "{%r1, %r2, %r3, %r4}")}
VECTORS |= {1: ("u8", "%r1"), 2: ("u16", "%r1")}


@pytest.fixture
def count(run):
    """count(bodies) is the report's row for each body, run as a kernel of one warp."""

    def launch(bodies):
        names = [f"case{index}" for index in range(len(bodies))]
        text = HEADER + "".join(map(kernel, bodies, names))
        launches = [Launch(name, ["a", "a"], shared=8192) for name in names]
        outcome = run(text, launches, ["--fast"], a=np.zeros(2048, np.uint32))
        assert outcome.clean
        rows = {row["name"]: row for row in outcome.report["kernels"]}
        return [rows[name] for name in names]

    return launch


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_sectors_of_a_request(count):
    # The bytes of a lane, the stride between lanes, the first lane's offset, and the sectors.
    cases = [(4, 4, 0, 4), (4, 4, 4, 5), (4, 0, 0, 1), (4, 8, 0, 8), (4, 128, 0, 32)]
    cases += [(1, 1, 0, 1), (2, 2, 0, 2), (16, 16, 0, 16), (16, 16, 16, 17), (4, -4, 124, 4)]
    bodies = []
    for width, stride, offset, _ in cases:
        kind, values = VECTORS[width]
        bodies.append(f"""mad.wide.s32 %a, %thread, {stride}, %a;
  ld.global.{kind} {values}, [%a+{offset}];
  st.{kind} [%a+{offset}], {values};
  st.global.{kind} [%a+{offset}], {values};""")
    keys = ("load_requests", "load_sectors", "store_requests", "store_sectors")
    assert columns(count(bodies), *keys, "sectors_per_request") == [
        (1, sectors, 2, 2 * sectors, sectors) for *_, sectors in cases
    ]


def test_what_counts_as_a_request(count):
    cases = {
        "": (0, 0, 0, 0, None),
        "@%leader ld.global.u32 %r1, [%mine]; ld.global.u32 %r1, [%mine];": (2, 5, 0, 0, 2.5),
        "setp.eq.u32 %p0, %thread, 99; @%p0 ld.global.u32 %r1, [%mine];": (0, 0, 0, 0, None),
        "ld.global.u64 %a, [%a];": (1, 1, 0, 0, 1),
        "atom.global.add.u32 %r1, [%mine], 1;": (1, 4, 1, 4, 4),
        """mad.lo.u32 %r0, %thread, 16, %shared; mad.wide.u32 %a, %thread, 16, %a;
  cp.async.cg.shared.global [%r0], [%a], 16; cp.async.wait_all;""": (1, 16, 0, 0, 16),
    }
    keys = ("load_requests", "load_sectors", "store_requests", "store_sectors")
    assert columns(count(list(cases)), *keys, "sectors_per_request") == list(cases.values())


def test_reads_of_each_allocation(run):
    body = """ld.global.u32 %r1, [%mine];
  griddepcontrol.wait;
  ld.global.u32 %r1, [%mine+16];
  mad.wide.u32 %b, %thread, 64, %b;
  ld.global.u16 %h1, [%b];"""
    buffers = {name: np.zeros(2048, np.uint32) for name in "ab"}
    launches = [Launch("test", ["a", "b"], shared=45000)] * 2
    (row,) = run(HEADER + kernel(body), launches, ["--fast"], **buffers).report["kernels"]
    keys = ("bytes_read", "distinct_bytes_read", "early_bytes_read", "sectors_read")
    assert columns(row["allocations"], *keys) == [
        (2 * 256, 2 * 160, 2 * 128, 2 * (4 + 5)),
        (2 * 64, 2 * 1024, 0, 2 * 32),
    ]
    # An SM has 228 KiB, and each block takes one more than it asks for.
    assert row["blocks_per_sm"] == 228 * 1024 // (45000 + 1024)


def test_sectors_of_a_bulk_copy(count):
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    (row,) = count(
        [
            f"""@%leader mbarrier.init.shared.b64 [%shared], 1;
  @%leader mbarrier.arrive.expect_tx.shared.b64 _, [%shared], 64;
  @%leader {copy} [%shared+128], [%a+16], 64, [%shared];
  {wait("%shared", 0)}"""
        ]
    )
    assert columns(row["allocations"], "bytes_read", "sectors_read") == [(64, 3)]


def test_sectors_written_by_threads_and_bulk_stores(count):
    body = """st.global.u16 [%mine+1024], 0;
  @%leader cp.async.bulk.global.shared::cta.bulk_group [%a+16], [%shared], 64;
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;"""
    keys = ("bytes_written", "store_sectors", "sectors_written")
    assert columns(count([body]), *keys) == [(64 + 64, 4, 4 + 3)]


def test_bank_conflicts(count):
    # The bytes of a lane, the stride between lanes, and the conflicts.
    cases = [(4, 4, 0), (4, 0, 0), (4, 8, 1), (4, 12, 0), (4, 64, 15), (4, 128, 31), (4, 132, 0)]
    cases += [(1, 1, 0), (2, 2, 0), (2, 128, 31)]
    # Wide accesses go by halves and by quarters, and each part has its own conflicts.
    cases += [(8, 8, 0), (8, 16, 2 * 1), (8, 128, 2 * 15), (16, 16, 0), (16, 32, 4 * 1)]
    cases += [(16, 128, 4 * 7), (16, 144, 0)]
    bodies = []
    for width, stride, _ in cases:
        kind, values = VECTORS[width]
        bodies.append(f"""mad.lo.u32 %r0, %thread, {stride}, %shared;
  ld.shared.{kind} {values}, [%r0];
  cvt.u64.u32 %d0, %r0; cvta.shared.u64 %d0, %d0;
  st.{kind} [%d0], {values};""")
    assert columns(count(bodies), "shared_requests", "bank_conflicts", "load_requests") == [
        (2, 2 * conflicts, 0) for *_, conflicts in cases
    ]


def test_bank_conflicts_of_matrix_moves(count):
    # The matrices, the bytes from row to row, whether rows are swizzled, and the conflicts.
    cases = [(4, 16, 0, 0), (4, 128, 0, 4 * 7), (4, 128, 1, 0), (2, 64, 0, 2 * 3), (1, 128, 0, 7)]
    bodies = []
    for matrices, pitch, swizzled, _ in cases:
        values = "{" + ", ".join(f"%r{1 + index}" for index in range(matrices)) + "}"
        bodies.append(f"""mad.lo.u32 %r0, %thread, {pitch}, %shared;
  and.b32 %r9, %thread, {7 * swizzled}; shl.b32 %r9, %r9, 4; xor.b32 %r0, %r0, %r9;
  ldmatrix.sync.aligned.m8n8.x{matrices}.shared.b16 {values}, [%r0];
  stmatrix.sync.aligned.m8n8.x{matrices}.trans.shared.b16 [%r0], {values};""")
    assert columns(count(bodies), "shared_requests", "bank_conflicts") == [
        (2, 2 * conflicts) for *_, conflicts in cases
    ]


def test_scalar_and_mma_operations(count):
    four = "{%r1, %r2, %r3, %r4}"
    cases = {
        "": (0, 0, 0),
        "add.f32 %r0, %r1, %r2; ex2.approx.f32 %r0, %r0;": (0, 64, 0),
        "fma.rn.f32 %r0, %r1, %r2, %r3;": (0, 64, 0),
        "fma.rn.bf16x2 %r0, %r1, %r2, %r3;": (0, 128, 0),
        "@%leader mul.f64 %d0, %d1, %d2;": (0, 1, 0),
        "mov.b32 %r0, %r1; cvt.rn.f32.s32 %r0, %r0; selp.b32 %r0, %r1, %r2, %p0;": (0, 0, 0),
        # Lane n goes round n + 1 times, with two operations each time.
        "mov.u32 %r0, 0; again: add.u32 %r0, %r0, 1; setp.le.u32 %p0, %r0, %thread; "
        "@%p0 bra again;": (0, 0, 32 * 33),
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        f"{four}, {four}, {{%r5, %r6}}, {four};": (2 * 16 * 8 * 16, 0, 0),
    }
    preamble = 32 * (1 + 1 + 2)  # A shift, a comparison and a multiply-add.
    keys = ("tensor_operations", "float_operations", "integer_operations")
    assert columns(count(list(cases)), *keys) == [
        (tensor, floats, preamble + integers) for tensor, floats, integers in cases.values()
    ]


@pytest.mark.parametrize(
    ("case", "padded"),
    [(witnesses.matmul_case, (256, 384, 384)), (witnesses.fp8_case, (64, 64, 320))],
)
def test_a_matmul_has_two_tensor_operations_for_each_product(run, case, padded):
    ptx, launches, buffers, _ = case()
    (row,) = run(ptx, launches, ["--fast"], **buffers).report["kernels"]
    assert row["tensor_operations"] == 2 * np.prod(padded)
    assert row["load_requests"] == 0  # Bulk copies make none.
