"""Each rule holds for a small correct kernel, and is reported for a mutant of it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from sim.ptx import HEADER, kernel, mutate, wait
from tools.common.cuda import Launch, TensorMap

WORDS = np.arange(1024, dtype=np.uint32)

EXCHANGE = kernel("""
  ld.global.u32 %r1, [%mine];
  mad.lo.u32 %r2, %thread, 4, %shared;
  st.shared.u32 [%r2], %r1;
  bar.sync 1, 64;
  xor.b32 %r2, %r2, 128;
  ld.shared.u32 %r1, [%r2];
  shfl.sync.bfly.b32 %r1, %r1, 1, 31, -1;
  mad.lo.u32 %r3, %block, 64, %thread;
  mad.wide.u32 %b, %r3, 4, %b;
  st.global.u32 [%b], %r1;
""")

# One producer thread feeds two consumer warpgroups through one stage, four times.
PIPELINE = kernel(
    f"""
  @%leader mbarrier.init.shared.b64 [memory+1024], 1;
  @%leader mbarrier.init.shared.b64 [memory+1032], 8;
  fence.mbarrier_init.release.cluster;
  bar.sync 0;
  mov.u32 %r0, 0;
  mov.u32 %r3, 0;
  setp.ge.u32 %p0, %warp, 4;
  @%p0 bra consumer;
  setmaxnreg.dec.sync.aligned.u32 24;
  @!%leader ret;
produce:
  not.b32 %r1, %r0;
  and.b32 %r1, %r1, 1;
  {wait("memory+1032", "%r1")} // empty
  mad.wide.u32 %d0, %r0, 1024, %a;
  mbarrier.arrive.expect_tx.shared.b64 _, [memory+1024], 1024;
  cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
      [memory], [%d0], 1024, [memory+1024];
  add.u32 %r0, %r0, 1;
  setp.lt.u32 %p1, %r0, 4;
  @%p1 bra produce;
  ret;
consumer:
  setmaxnreg.inc.sync.aligned.u32 240;
  sub.u32 %thread, %thread, 128;
  mad.lo.u32 %r2, %thread, 4, %shared;
consume:
  and.b32 %r1, %r0, 1;
  {wait("memory+1024", "%r1")} // full
  ld.shared.u32 %r4, [%r2]; fence.proxy.async.shared::cta;
  elect.sync _|%p2, -1;
  @%p2 mbarrier.arrive.shared.b64 _, [memory+1032];
  add.u32 %r3, %r3, %r4;
  add.u32 %r0, %r0, 1;
  setp.lt.u32 %p1, %r0, 4;
  @%p1 bra consume;
  mad.wide.u32 %b, %thread, 4, %b;
  st.global.u32 [%b], %r3;
""",
    directives=".maxntid 384",
)

# Every block waits for all the others, so they must all be resident at once.
GRID_BARRIER = kernel("""
  mad.wide.u32 %d0, %block, 4, %b;
  st.global.u32 [%d0], %block;
  red.release.gpu.global.add.u32 [%a], 1;
spin:
  ld.acquire.gpu.global.u32 %r0, [%a];
  setp.lt.u32 %p0, %r0, 8;
  @%p0 bra spin;
  xor.b32 %r1, %block, 7;
  mad.wide.u32 %d1, %r1, 4, %b;
  ld.global.u32 %r2, [%d1];
  st.global.u32 [%d0+32], %r2;
""")

# Three dependent kernels. The last reads what the first wrote, and overwrites what it read.
SIGNAL, WAIT = "griddepcontrol.launch_dependents;", "griddepcontrol.wait;"
CHAIN = (
    kernel(f"{SIGNAL} {WAIT} ld.global.u32 %r0, [%a+20]; st.global.u32 [%b], %r0;", "first")
    + kernel(f"{SIGNAL} {WAIT} // idle", "second")
    + kernel(
        f"""{SIGNAL} {WAIT} // last
  ld.global.u32 %r1, [%b];
  st.global.u32 [%a+20], 0;
  st.global.u32 [%b+4], %r1;""",
        "third",
    )
)

# Copies 128 bytes in with cp.async and out with a bulk store, then uses both ends of that store.
COPIES = kernel("""
  mad.lo.u32 %r2, %thread, 4, %shared;
  cp.async.ca.shared.global [%r2], [%mine+128], 4;
  cp.async.commit_group;
  cp.async.wait_group 0;
  bar.warp.sync -1;
  @!%leader ret;
  fence.proxy.async;
  cp.async.bulk.global.shared::cta.bulk_group [%b], [memory], 128;
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group.read 0;
  st.shared.u32 [memory], 0;
  cp.async.bulk.wait_group 0;
  ld.global.u32 %r0, [%b];
  st.global.u32 [%b+128], %r0;
""")

ACCUMULATORS = "{%r10, %r11, %r12, %r13}"
MULTIPLY = f"""wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16
      {ACCUMULATORS}, {{%r1, %r1, %r1, %r1}}, %d0, 1, 1, 1, 0;"""
# Multiplies ones by ones twice, so every sum is 32.
WGMMA = kernel(f"""
  mov.b32 %r1, 0x3F803F80;
  mad.lo.u32 %r2, %thread, 4, %shared;
  st.shared.u32 [%r2], %r1;
  fence.proxy.async.shared::cta;
  bar.sync 0;
  mov.b64 %d0, 0x1000080040;
  mov.b32 %r10, 0; mov.b32 %r11, 0; mov.b32 %r12, 0; mov.b32 %r13, 0;
  wgmma.fence.sync.aligned; // fenced
  {MULTIPLY}
  {MULTIPLY}
  wgmma.commit_group.sync.aligned; // in flight
  mov.b32 %r20, %r13;
  wgmma.wait_group.sync.aligned 0;
  cvt.rni.u32.f32 %r21, %r20;
  st.shared.u32 [%r2], %r21;
  mad.wide.u32 %b, %thread, 4, %b;
  st.global.u32 [%b], %r21;
""")


def one(**shape):
    return [Launch("test", ["a", "b"], **shape)]


# The kernel, its launches, and the first words that it leaves in b.
KERNELS = {
    "exchange": (EXCHANGE, one(grid=(2,), threads=64, shared=256), np.tile(WORDS[:64] ^ 33, 2)),
    "pipeline": (PIPELINE, one(threads=384, shared=1040), WORDS.reshape(4, 256).sum(0)),
    "grid barrier": (GRID_BARRIER, one(grid=(8,), threads=1, shared=100000), [*range(8), 7, 6, 5]),
    "chain": (
        CHAIN,
        [Launch(name, ["a", "b"], programmatic=True) for name in ("first", "second", "third")],
        [5, 5],
    ),
    "copies": (COPIES, one(shared=128), [*range(32, 64), 32]),
    "wgmma": (WGMMA, one(threads=128, shared=512), [32] * 128),
}

# The kernel, a pattern in it, its replacement, and the report.
MUTANTS = [
    ("exchange", r"\[%mine\];", "[%mine+3844];", "offset 4096 of an allocation of 4096"),
    ("exchange", r"\[%mine\];", "[%mine+-4];", "offset -4 of an allocation"),
    ("exchange", r"\[%mine\];", "[%mine+2];", "not aligned to 4 bytes"),
    ("exchange", r"\[%mine\];", "[4096];", "no live allocation is near"),
    ("exchange", r"\[%r2\], %r1", "[%r2+4], %r1", "shared memory is 0x400 to 0x500"),
    ("exchange", r"\[second\]", "[second+8]", "16 read-only bytes of parameters"),
    ("exchange", "1, 64;", "1, 96;", "deadlock.* barrier 1, which has 64 of 96 threads"),
    ("exchange", "bar.sync 1, 64", "mad.lo.u32 %r9, %warp, 32, 64; bar.sync 1, %r9", "is given"),
    ("exchange", "1, 64;", "1, 48;", "count whole warps"),
    ("exchange", "bar.sync", "@!%leader bar.sync", "needs the whole warp"),
    ("exchange", "31, -1;", "31, 0xFFFF;", "not in its own member mask"),
    ("exchange", "xor.b32", "@%leader trap; xor.b32", "trapped"),
    ("exchange", "xor.b32", "forever: bra forever; xor.b32", "deadlock.* changes nothing"),
    ("exchange", r"second\)", "second) .reqntid 128", "differs from .reqntid"),
    ("exchange", r"second\)", "second) .maxntid 32", "must have 1 to 32 threads"),
    ("exchange", r"second\)", "second, .param .b8 more[4081])", "the limit is 4096"),
    ("exchange", "  ret;", ".shared .b8 big[49152]; mov.u32 %r9, big;", "cuFuncSetAttribute"),
    ("pipeline", ".maxntid 384", ".maxntid 384 .maxnreg 128", "deadlock.* more registers a thread"),
    ("pipeline", r"(1024\];)", r"\1 mbarrier.inval.shared.b64 [memory+1024];", "yet to signal"),
    ("pipeline", "u32 240", "u32 248", "deadlock.* more registers a thread"),
    ("pipeline", "setmaxnreg.dec.*", "", "deadlock.* the block's pool has 0"),
    ("pipeline", "u32 240", "u32 160", "168 registers cannot increase to 160"),
    ("pipeline", "u32 24;", "u32 16;", "multiple of 8 from 24"),
    ("pipeline", ".* // empty", "", "races with|more than its 1 arrivals"),
    ("pipeline", ".* // full", "", "races with|before any wait has seen"),
    ("pipeline", r"1032\], 8", "1032], 4", "more than its 1 arrivals"),
    ("pipeline", "and.b32 %r1, %r0, 1", "mov.b32 %r1, %r0", "parity must be 0 or 1"),
    ("pipeline", "// empty", "mbarrier.init.shared.b64 [memory+1032], 8;", "already in use"),
    ("pipeline", "fence.mbarrier.*", "@%leader st.shared.u32 [memory+1024], 0;", "overwritten"),
    ("pipeline", r"\[%d0\], 1024", "[%d0], 1016", "not a multiple of 16"),
    ("pipeline", r"\[%d0\], 1024", "[%d0+16], 1024", "offset 3088 of an allocation"),
    ("pipeline", r"%r0, 4;(\s+@%p1 bra produce)", r"%r0, 3;\1", "deadlock.* phase 3"),
    ("pipeline", r"%r0, 4;(\s+@%p1 bra consume;)", r"%r0, 3;\1", "exited while .* writing"),
    ("grid barrier", "%r0, 8", "%r0, 9", "deadlock.* changes nothing"),
    ("wgmma", "// fenced", "mov.b32 %r11, 0;", "no wgmma.fence lies between"),
    ("wgmma", "// fenced", "add.u32 %r1, %r1, 0;", "no wgmma.fence lies between"),
    ("wgmma", "// in flight", "add.f32 %r30, %r10, %r10;", "reads a register of the wgmma"),
    ("wgmma", "// in flight", "mov.b32 %r1, 0;", "writes a register of the wgmma"),
    ("wgmma", "// in flight", "mov.b32 %r10, %r2;", "writes a register of the wgmma"),
    ("wgmma", "// in flight", MULTIPLY.replace("%r1,", "%r10,"), "in use by the wgmma"),
    ("wgmma", "aligned 0;", "aligned 1;", "reads a register of the wgmma"),
    ("wgmma", "// fenced", "mad.wide.u32 %d0, %warp, 1, %d0;", "same descriptors"),
    ("wgmma", "// fenced", "mad.wide.u32 %d0, %thread, 1, %d0;", "different descriptors"),
    ("wgmma", "// fenced", "setp.eq.u32 %p0, %warp, 2; @%p0 ret;", "deadlock.* .wgmma.mma_async"),
    ("wgmma", "0x1000080040", "0x1000080051", "out of bounds"),
]
# The same for the rules that --fast drops.
RACES = [
    ("exchange", "bar.sync 1, 64;", "", "shared memory .* no barrier orders"),
    ("exchange", "bar.sync", "bar.arrive", "shared memory .* no barrier orders"),
    ("exchange", "%block, 64,", "%block, 63,", "no release and acquire"),
    (
        "pipeline",
        r"(  ld.shared.*)\n(.*\n.*)",
        r"\2\n\1",
        "bulk copy's write .* races with the read",
    ),
    ("pipeline", "fence.proxy.*", "", "may overtake the read .* no fence.proxy.async"),
    ("pipeline", r"(ld.shared.*;) (fence.*)", r"\2 \1", "may overtake the read"),
    ("pipeline", r"(fence.proxy.*)\n(.*\n.*)", r"\2\n\1", "may overtake the read"),
    ("pipeline", "arrive.shared", "arrive.relaxed.cta.shared", "bulk copy's write .* races"),
    ("pipeline", r"@!done bra again; } // full", "} // once", "read .* races with the bulk copy"),
    ("pipeline", "bar.sync 0;", "", "no barrier after its mbarrier.init|has been initialised"),
    ("grid barrier", "red.release", "red.relaxed", "no release and acquire"),
    ("grid barrier", "ld.acquire", "ld.relaxed", "no release and acquire"),
    ("grid barrier", "ld.global.u32", "ld.global.nc.u32", "ld.global.nc is only for"),
    ("chain", f"{WAIT} // idle", "", "of kernel first: no griddepcontrol.wait|of kernel third"),
    ("chain", f"{WAIT} // last", f"ld.global.u32 %r9, [%b]; {WAIT}", "no griddepcontrol.wait"),
    ("chain", f"{WAIT} // last", f"st.global.u32 [%a+20], 1; {WAIT}", "no griddepcontrol.wait"),
    ("chain", "ld.global.u32 %r1", "ld.global.nc.u32 %r1", "ld.global.nc is only for"),
    ("wgmma", "// in flight", "st.shared.u32 [%r2], 0;", "races with the wgmma read"),
    ("copies", "cp.async.wait_group 0", "cp.async.wait_group 1", "races with the cp.async write"),
    ("copies", "cp.async.bulk.wait_group.read 0;", "", "shared memory .* the bulk copy's read"),
    ("copies", "cp.async.bulk.commit_group;", "", "shared memory .* the bulk copy's read"),
    ("copies", "cp.async.bulk.wait_group 0;", "", "global memory .* the bulk copy's write"),
    ("wgmma", "fence.proxy.async.shared::cta", "fence.proxy.async.global", "no fence.proxy.async"),
    ("wgmma", "fence.proxy.*", "", "no fence.proxy.async"),
    ("wgmma", r"(  st.shared.*%r1;)\n(.*)", r"\2\n\1", "no fence.proxy.async"),
    ("wgmma", "bar.sync 0;", "", "no barrier orders the two warps"),
]


@pytest.mark.parametrize("seed", "0124")
@pytest.mark.parametrize("name", KERNELS)
def test_correct_kernel_is_clean(run, name, seed):
    text, launches, expected = KERNELS[name]
    b = run(HEADER + text, launches, ["--seed", seed], a=WORDS, b=WORDS).clean["b"]
    np.testing.assert_array_equal(b[: len(expected)], expected)


@pytest.mark.parametrize(("name", "pattern", "replacement", "report"), MUTANTS + RACES)
def test_mutant_is_reported(run, name, pattern, replacement, report):
    text, launches, _ = KERNELS[name]
    mutant = HEADER + mutate(text, pattern, replacement)
    flags = ["--fast"] * ((name, pattern, replacement, report) in MUTANTS)
    run(mutant, launches, flags, a=WORDS, b=WORDS).expect_hazard(report)


def test_only_as_many_blocks_start_as_fit(run):
    text, launches, _ = KERNELS["grid barrier"]
    assert run(HEADER + text, launches, ["--sms", "4"], a=WORDS, b=WORDS).clean
    outcome = run(HEADER + text, launches, ["--sms", "3"], a=WORDS, b=WORDS)
    outcome.expect_hazard("deadlock.* 2 blocks have no room to start")


def test_the_thread_that_refills_a_stage_may_run_the_proxy_fence(run):
    text, launches, expected = KERNELS["pipeline"]
    text = mutate(mutate(text, "fence.proxy.*"), "// empty", "fence.proxy.async;")
    b = run(HEADER + text, launches, a=WORDS, b=WORDS).clean["b"]
    np.testing.assert_array_equal(b[: len(expected)], expected)


def test_a_later_wgmma_does_not_hide_a_load_from_the_proxy_rule(run):
    refill = f"""@%leader mbarrier.init.shared.b64 [memory+512], 1;
  bar.sync 0;
  @!%leader ret;
  mbarrier.arrive.expect_tx.shared.b64 _, [memory+512], 16;
  cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [memory], [%a], 16,
      [memory+512];
  {wait("memory+512", 0)}"""
    text = HEADER + mutate(WGMMA, r"st.shared.u32 \[%r2\], %r21;", refill)
    launches = one(threads=128, shared=520)
    assert run(text, launches, a=WORDS, b=WORDS).clean["b"][0] == 32
    mutant = mutate(text, "mov.b64 %d0", "ld.shared.u32 %r9, [%r2]; bar.sync 0; mov.b64 %d0")
    run(mutant, launches, a=WORDS, b=WORDS).expect_hazard("may overtake the read")


def test_a_waiter_cannot_fall_two_phases_behind(run):
    arrive = "@%leader mbarrier.arrive.shared.b64 _, [memory];"
    body = f"""
  @%leader mbarrier.init.shared.b64 [memory], 1;
  bar.sync 0;
  setp.eq.u32 %p0, %warp, 0;
  @%p0 bra signal;
  poll: mbarrier.try_wait.parity.shared.b64 %p1, [memory], 0;
  setp.ne.u32 %p2, %r0, 0;
  @%p2 bar.arrive 1, 64;
  mov.u32 %r0, 0;
  @!%p1 bra poll;
  ret;
signal:
  bar.sync 1, 64;
  {arrive} {wait("memory", 0)} {arrive}"""
    outcome = run(HEADER + kernel(body), one(threads=64, shared=8), a=WORDS, b=WORDS)
    outcome.expect_hazard("wait for phase 0 .* has fallen two phases behind")


@pytest.mark.parametrize(
    ("operation", "seed", "first"),
    [("try_wait", "0", 0), ("try_wait", "2", 1), ("test_wait", "0", 1)],
)
def test_try_wait_may_fail_although_the_phase_has_ended(run, operation, seed, first):
    ask = f"mbarrier.{operation}.parity.shared.b64 %p1, [memory], 0; selp.u32"
    body = f"""
  mbarrier.init.shared.b64 [memory], 1;
  mbarrier.arrive.shared.b64 _, [memory];
  {ask} %r0, 1, 0, %p1;
  {ask} %r1, 1, 0, %p1;
  st.global.v2.u32 [%b], {{%r0, %r1}};"""
    outcome = run(
        HEADER + kernel(body), one(threads=1, shared=8), ["--seed", seed], a=WORDS, b=WORDS
    )
    assert outcome.clean["b"][:2].tolist() == [first, 1]


def test_a_phase_needs_both_arrivals_and_bytes_and_bytes_may_come_first(run):
    steps = [
        "mbarrier.complete_tx.relaxed.cta.shared.b64 [memory], 48;",
        "mbarrier.arrive.expect_tx.shared.b64 _, [memory], 16;",
        "mbarrier.expect_tx.relaxed.cta.shared.b64 [memory], 32;",
    ]
    body = "mbarrier.init.shared.b64 [memory], 1;"
    for index, step in enumerate(steps):
        body += f"""{step} mbarrier.test_wait.parity.shared.b64 %p1, [memory], 0;
  selp.u32 %r0, 1, 0, %p1; st.global.u32 [%b+{4 * index}], %r0;"""
    outcome = run(HEADER + kernel(body), one(threads=1, shared=8), a=WORDS, b=WORDS)
    assert outcome.clean["b"][:3].tolist() == [0, 0, 1]


def test_only_random_timing_interleaves_warps_and_a_seed_repeats_itself(run):
    """Each warp draws eight tickets, which come in a row unless it is cut short."""
    draws = [
        f"@%p0 atom.global.add.u32 %r1, [%a], 1; @%p0 st.global.u32 [%b+{4 * index}], %r1;"
        for index in range(8)
    ]
    body = """elect.sync _|%p0, -1; mad.lo.u32 %r0, %block, 4, %warp;
  mad.wide.u32 %b, %r0, 32, %b;""" + "\n".join(draws)

    def tickets(seed):
        launches = one(grid=(4,), threads=128)
        outcome = run(HEADER + kernel(body), launches, ["--seed", seed], a=WORDS, b=WORDS[:128])
        assert sorted(outcome.clean["b"]) == [*range(128)]
        return outcome.clean["b"].reshape(16, 8)

    assert (np.diff(tickets("0")) == 1).all()
    assert not (np.diff(tickets("4")) == 1).all()
    assert np.array_equal(tickets("4"), tickets("4"))
    assert not np.array_equal(tickets("4"), tickets("6"))


@pytest.mark.parametrize("seed", "24")
def test_deadlocks_are_found_with_any_timing(run, seed):
    for name, pattern, replacement, report in MUTANTS:
        if report.endswith(("changes nothing", "phase 3")):
            text, launches, _ = KERNELS[name]
            mutant = HEADER + mutate(text, pattern, replacement)
            run(mutant, launches, ["--seed", seed], a=WORDS, b=WORDS).expect_hazard(report)


def test_a_signal_after_the_wait_vouches_for_earlier_kernels(run):
    text = mutate(CHAIN, f"{SIGNAL} {WAIT} // idle", f"{WAIT} {SIGNAL}")
    text = mutate(text, f"{WAIT} // last")
    assert run(HEADER + text, KERNELS["chain"][1], a=WORDS, b=WORDS).clean["b"][1] == 5


def test_fresh_registers_and_memories_are_poison(run):
    body = """
  .local .align 4 .b8 stack[4];
  @!%leader mov.u32 %r0, 0;
  ld.shared.u32 %r1, [memory];
  ld.local.u32 %r2, [stack];
  @%leader shfl.sync.idx.b32 %r3, %thread, 1, 31, 1;
  @%leader st.global.v4.u32 [%b], {%r0, %r1, %r2, %r3};"""
    b = run(HEADER + kernel(body), one(shared=4), a=WORDS, b=WORDS).clean["b"][:4]
    assert all(np.isnan(b.view(dtype)).all() for dtype in (np.float32, np.float16, bfloat16))


@pytest.mark.parametrize(
    ("corner", "report"),
    [
        ((-4, -1, 0), None),
        ((8, 2, 2), None),
        ((16, 0, 0), None),
        ((2, 0, 0), "aligned to 16 bytes"),
    ],
)
def test_a_box_is_filled_outside_the_tensor(run, corner, report):
    body = f"""
  @!%leader ret;
  mov.u64 %d0, map;
  cvta.param.u64 %d0, %d0;
  selp.b64 %d0, %d0, %a, %leader;
  prefetch.tensormap [%d0];
  mbarrier.init.shared.b64 [memory+256], 1;
  cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes
      [memory], [%d0, {{{", ".join(map(str, corner))}}}], [memory+256];
  mbarrier.arrive.expect_tx.shared.b64 _, [memory+256], 256;
  {wait("memory+256", 0)}
  cp.async.bulk.global.shared::cta.bulk_group [%b], [memory], 256;
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;"""
    text = HEADER + kernel(body, parameters=", .param .align 64 .b8 map[128]")
    tensor = WORDS[1:181].reshape(3, 5, 12)
    launch = Launch("test", ["a", "b", TensorMap("a", (2, 4, 8))], shared=264)
    buffers = {"a": tensor, "b": WORDS[:64].reshape(2, 4, 8)}
    if corner == (8, 2, 2):
        mutant = mutate(text, r"\[memory\], \[%d0", "[memory+64], [%d0")
        run(mutant, [launch], **buffers).expect_hazard("not aligned to 128 bytes")
        mutant = mutate(text, "cvta.param.*")
        run(mutant, [launch], **buffers).expect_hazard("no live allocation is near")
    outcome = run(text, [launch], **buffers)
    if report:
        outcome.expect_hazard(report)
    else:
        x, y, z = (coordinate + 16 for coordinate in corner)
        expected = np.pad(tensor, 16)[z : z + 2, y : y + 4, x : x + 8]
        np.testing.assert_array_equal(outcome.clean["b"], expected)


@pytest.mark.parametrize(("columns", "transposed"), [(8, 0), (24, 1), (40, 0)])
def test_wgmma_forms_that_triton_does_not_emit(run, columns, transposed):
    """Narrow shapes, negation, and the unswizzled canonical layouts as the ISA tabulates them."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 10, (64, 16)), rng.integers(-9, 10, (columns, 16))
    # Atoms of 8 x 8: the two along K are 128 bytes apart, and those along the rows 256.
    axes = (0, 2, 3, 1) if transposed else (0, 2, 1, 3)
    atoms = np.concatenate([a, b]).reshape(-1, 8, 2, 8).transpose(axes).astype(bfloat16)
    sums = [f"%r{10 + index}" for index in range(columns // 2)]
    stores = [f"st.global.f32 [%b+{4 * index}], {name};" for index, name in enumerate(sums)]
    body = f"""
  @%leader mbarrier.init.shared.b64 [memory+4096], 1;
  bar.sync 0;
  @%leader mbarrier.arrive.expect_tx.shared.b64 _, [memory+4096], {atoms.nbytes};
  @%leader cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
      [memory], [%a], {atoms.nbytes}, [memory+4096];
  {wait("memory+4096", 0)}
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.bf16.bf16 {{{", ".join(sums)}}},
      0x1000080040, 0x10000800C0, 0, -1, 1, {transposed}, {transposed};
  wgmma.commit_group.sync.aligned;
  wgmma.wait_group.sync.aligned 0;
  mad.wide.u32 %b, %thread, {2 * columns}, %b;
  {" ".join(stores)}"""
    held = np.zeros((4, 8, 4, columns // 8, 2, 2), np.float32)
    held = run(HEADER + kernel(body), one(threads=128, shared=4104), a=atoms, b=held).clean["b"]
    np.testing.assert_array_equal(held.transpose(0, 4, 1, 3, 2, 5).reshape(64, -1), -a @ b.T)
