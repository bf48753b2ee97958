"""Each rule of clusters holds for a small correct kernel, and is reported for a mutant of it."""

import numpy as np
import pytest

from sim.ptx import HEADER, kernel, mutate, wait
from tools.common.cuda import Launch

WORDS = np.arange(1024, dtype=np.uint32)
SYNC = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
RELAXED = "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
# %r0 is the block's rank and %r1 the other's. %r2 is the thread's word here, and %r3 there.
PAIR = """
  mov.u32 %r0, %cluster_ctarank;
  xor.b32 %r1, %r0, 1;
  mad.lo.u32 %r2, %thread, 4, %shared;
  mapa.shared::cluster.u32 %r3, %r2, %r1;
  mad.lo.u32 %r4, %block, 32, %thread;
  mad.wide.u32 %b, %r4, 4, %b;"""
START = f"""{PAIR}
  mapa.shared::cluster.u32 %r5, memory+256, %r1;
  @%leader mbarrier.init.shared.b64 [memory+256], 1;
  fence.mbarrier_init.release.cluster;
  {RELAXED} // started"""
ACQUIRE = wait("memory+256", 0).replace("parity", "parity.acquire.cluster")

# Each block writes into the other, which then reads those words back from it.
SWAP = f"""{PAIR}
  {RELAXED} // started
  st.shared::cluster.u32 [%r3], %r4;
  {SYNC} // written
  ld.shared.u32 %r5, [%r2];
  ld.shared::cluster.u32 %r6, [%r3];
  mad.lo.u32 %r5, %r5, 1000, %r6;
  st.global.u32 [%b], %r5;
  {RELAXED} // read
"""

# The same through an mbarrier, which also keeps the receiver alive.
SIGNAL = f"""{START}
  st.shared::cluster.u32 [%r3], %r4;
  bar.warp.sync -1;
  @%leader mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r5];
  {ACQUIRE}
  ld.shared.u32 %r6, [%r2];
  st.global.u32 [%b], %r6;
"""

ASYNC_STORE = f"""{START}
  st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r3], %r4, [%r5];
  @%leader mbarrier.arrive.expect_tx.shared.b64 _, [memory+256], 128;
  {ACQUIRE} // landed
  ld.shared.u32 %r6, [%r2];
  st.global.u32 [%b], %r6;
"""

PEER_COPY = f"""{START}
  st.shared.u32 [%r2+128], %r4;
  fence.proxy.async;
  bar.sync 0;
  @%leader cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes
      [%r3], [memory+128], 128, [%r5]; // sent
  @%leader mbarrier.arrive.expect_tx.shared.b64 _, [memory+256], 128;
  {ACQUIRE}
  ld.shared.u32 %r6, [%r2];
  st.global.u32 [%b], %r6;
  {SYNC} // received
"""

# Twice, each block fetches half of a stage for both. They free the stage for each other as CUTLASS
# does, with arrivals of the block's scope.
MULTICAST = f"""{PAIR}
  @%leader mbarrier.init.shared.b64 [memory+256], 1;
  @%leader mbarrier.init.shared.b64 [memory+264], 2;
  fence.mbarrier_init.release.cluster;
  {RELAXED} // started
  mad.lo.u32 %r5, %r0, 64, %shared;
  mad.wide.u32 %a, %r0, 64, %a;
  setp.lt.u32 %p0, %thread, 2;
  mapa.shared::cluster.u32 %r6, memory+264, %thread;
  mov.u32 %r7, 0;
  mov.u32 %r8, 0;
  mov.u16 %h0, 3;
step:
  @%leader mbarrier.arrive.expect_tx.shared.b64 _, [memory+256], 128;
  @%leader cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
      [%r5], [%a], 64, [memory+256], %h0;
  {wait("memory+256", "%r7")}
  ld.shared.u32 %r9, [%r2]; fence.proxy.async.shared::cta;
  @%p0 mbarrier.arrive.shared::cluster.b64 _, [%r6];
  {wait("memory+264", "%r7")} // empty
  add.u32 %r8, %r8, %r9;
  add.u64 %a, %a, 128;
  add.u32 %r7, %r7, 1;
  setp.lt.u32 %p1, %r7, 2;
  @%p1 bra step;
  st.global.u32 [%b], %r8;
"""

OWN = WORDS[:128]
KERNELS = {
    "swap": (SWAP, (OWN ^ 32) * 1000 + OWN),
    "signal": (SIGNAL, OWN ^ 32),
    "async store": (ASYNC_STORE, OWN ^ 32),
    "peer copy": (PEER_COPY, OWN ^ 32),
    "multicast": (MULTICAST, OWN % 32 * 2 + 32),
}

# The kernel, a pattern in it, its replacement, and the report.
MUTANTS = [
    ("swap", ".* // started", "", "may not have started"),
    ("swap", ".* // read", "", "which has exited|may have exited"),
    ("swap", ".* // written", "", "of the cluster's scope order"),
    ("swap", ".* // written", RELAXED, "of the cluster's scope order"),
    ("swap", ".* // written", "bar.sync 0;", "of the cluster's scope order"),
    ("swap", "// read", "st.shared.u32 [%r2], 0;", "write .* races with the read"),
    ("swap", ".* // read", f"{SYNC} st.shared::cluster.u32 [%r3], 0; {RELAXED}", "may have exited"),
    ("swap", "%r0, 1;", "%r0, 2;", "a cluster of 2 has no block of rank [23]"),
    ("swap", "st.shared::cluster", "st.shared::cta", "which takes .shared::cluster"),
    ("swap", r"\[%r3\], %r4", "[%r3+160], %r4", "out of bounds"),
    ("swap", "barrier.cluster.wait.aligned; // written", "", "arrives again|of the cluster's"),
    ("swap", "// read", "barrier.cluster.arrive; " * 2, "arrives again"),
    ("swap", "// read", "barrier.cluster.wait;", r"deadlock.* block \(\d,0,0\), warp 0 waits"),
    ("signal", "arrive.release.cluster", "arrive.release.cta", "of the cluster's scope order"),
    ("signal", "arrive.release.cluster", "arrive.relaxed.cluster", "of the cluster's scope order"),
    ("signal", "acquire.cluster", "acquire.cta", "of the cluster's scope order"),
    ("signal", "fence.mbarrier_init.*", "", "no (fence.mbarrier_init and )?barrier.* after its"),
    ("signal", "b64 _,", "b64 %d0,", "the arrival's result must be _"),
    ("signal", r"shared.b64 done, \[memory\+256", "shared::cluster.b64 done, [%r5", "only be sig"),
    ("async store", ".* // landed", "", "races with the st.async write|has exited"),
    ("async store", "acquire.cluster", "acquire.cta", "does not acquire with the cluster's scope"),
    ("async store", r"%r4, \[%r5\]", "%r4, [memory+256]", "in different blocks"),
    ("async store", "], 128;", "], 124;", "expect_tx left out its 4 bytes"),
    ("peer copy", "fence.proxy.async;", "", "no fence.proxy.async"),
    ("peer copy", "// sent", "st.shared.u32 [%r2+128], 0;", "races with the bulk copy's read"),
    ("peer copy", ".* // received", "", "exited"),
    ("peer copy", "%r0, 1;", "%r0, 0;", "must go to another block"),
    ("multicast", ".* // empty", "", "bulk copy's write .* races|before any wait has seen"),
    ("multicast", r"(  ld.shared.*)\n(.*)", r"\2\n\1", "bulk copy's write .* races with the read"),
    ("multicast", "fence.proxy.*", "", "may overtake the read .* no fence.proxy.async"),
    ("multicast", "%h0, 3", "%h0, 7", "no block of rank 2"),
    ("multicast", "%h0, 3", "%h0, 1", "deadlock.* lacks 0 arrivals and 128 bytes"),
    ("multicast", "], 128;", "], 64;", "expect_tx left out|races with"),
    ("multicast", ".* // started", "", "may not have started"),
]


def launch(run, text, flags=(), **shape):
    shape = {"grid": (4,), "cluster": (2,), "shared": 272} | shape
    return run(HEADER + text, [Launch("test", ["a", "b"], **shape)], flags, a=WORDS, b=WORDS[:128])


@pytest.mark.parametrize("flags", ["--seed=0", "--seed=2", "--seed=4", "--fast"])
@pytest.mark.parametrize("name", KERNELS)
def test_correct_kernel_is_clean(run, name, flags):
    body, expected = KERNELS[name]
    np.testing.assert_array_equal(launch(run, kernel(body), [flags]).clean["b"], expected)


@pytest.mark.parametrize(("name", "pattern", "replacement", "report"), MUTANTS)
def test_mutant_is_reported(run, name, pattern, replacement, report):
    launch(run, kernel(mutate(KERNELS[name][0], pattern, replacement))).expect_hazard(report)


def test_a_peer_that_has_exited_is_found_without_clocks(run):
    mutant = kernel(mutate(SWAP, ".* // read"))
    launch(run, mutant, ["--fast"]).expect_hazard("which has exited")


def test_a_multicast_reads_its_bytes_once(run):
    assert launch(run, kernel(MULTICAST)).report["bytes_read"] == 4 * 2 * 64


@pytest.mark.parametrize(
    ("directives", "shape", "report"),
    [
        ("", {"grid": (3,)}, r"cluster \(2,1,1\) does not divide the grid"),
        ("", {"grid": (9,), "cluster": (9,)}, "must have 1 to 8 blocks"),
        ("", {"cluster": (0,)}, "must have 1 to 8 blocks"),
        ("", {"cluster": (4,), "shared": 200000}, "does not fit on 3 SMs"),
        (".maxclusterrank 2", {"cluster": (4,)}, "must have 1 to 2 blocks"),
        (".reqnctapercluster 4", {}, "differs from .reqnctapercluster"),
        (".explicitcluster", {"cluster": None}, "is given no cluster"),
    ],
)
def test_launch_limits(run, directives, shape, report):
    launch(run, kernel("", directives=directives), ["--sms=3"], **shape).expect_hazard(report)


def test_a_cluster_starts_only_when_all_of_it_fits(run):
    b = launch(run, kernel(SWAP), ["--sms=3", "--seed=4"], shared=200000).clean["b"]
    np.testing.assert_array_equal(b, KERNELS["swap"][1])
