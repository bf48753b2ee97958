"""Each count for serving batches gets worse with what it counts."""

import copy
from dataclasses import dataclass, replace

import pytest

from tools.common.sass import Instruction
from tools.common.shapes import SHAPES, shape
from tools.counts import fp8_cache, serving, several_gpus
from tools.counts.evidence import Build, Cut, Setting, matmuls
from tools.counts.fp8_cache import Fp8Cache
from tools.counts.serving import SLOTS, Serving
from tools.counts.table import CACHE_COUNTS, GPU_COUNTS, SERVING_COUNTS, tabulate

TINY = shape(4, 512, 1024, 8, 4, 8192, 4096)
NOTHING = Serving({}, {}, Build(Setting("bf16", SLOTS), faults=["gemm_1: 8 bytes stack frame"]))


@dataclass(frozen=True)
class Unfused(Setting):
    def flags(self):
        return *super().flags(), "--disable-fusion", "epilogue", "--disable-fusion", "tails"


def worst(evidence, title):
    (count,) = (count for count in SERVING_COUNTS + CACHE_COUNTS if count.title.startswith(title))
    figures = [figure for figure, _ in count.measure(evidence)]
    figure = min(figures) if count.least > 0 else max(figures)
    return figure, count.holds(figure)


@pytest.fixture(scope="module")
def evidence(program, tmp_path_factory):
    programs = program("diecast-estimate").parent
    return serving.gather(Cut(programs, tmp_path_factory.mktemp("cut"), TINY, 2), "bf16")


def test_what_was_not_counted_is_a_miss():
    _, misses = tabulate({"tiny": NOTHING}, SERVING_COUNTS)
    assert len(misses) == len(SERVING_COUNTS)


def test_launches_of_a_layer(diecast, tmp_path):
    cut = Cut(diecast.parent, tmp_path, TINY, 132, layers=2)

    def launches(setting):
        return worst(replace(NOTHING, plans={1: {"step1": cut.plan(setting)["step1"]}}), "Launches")

    assert launches(Setting("bf16", 1)) == (5, True)
    assert not launches(Unfused("bf16", 1))[1]


def test_two_layers_stand_for_all(program, tmp_path):
    cut = Cut(program("diecast-estimate").parent, tmp_path, TINY, 132)
    two, four = (
        serving.decode_seconds(replace(cut, layers=2), Setting("bf16", 8), [3]),
        replace(cut, layers=4).clock(Setting("bf16", 8)).steps([[(299, 1)] * 3]),
    )
    assert two == pytest.approx([sum(seconds for _, seconds in four[0])])


def test_a_step_too_large_for_its_live_slots_is_a_miss(program, tmp_path):
    cut = Cut(program("diecast-estimate").parent, tmp_path, SHAPES["llama-3.1-8b"], 132, layers=2)
    (own,) = serving.decode_seconds(cut, Setting("int4", 8), [8])
    small, large = serving.decode_seconds(cut, Setting("int4", SLOTS), [8, 129])
    assert worst(replace(NOTHING, live_seconds={8: (small, own)}), "Estimated step") == (1, True)
    assert not worst(replace(NOTHING, live_seconds={8: (large, own)}), "Estimated step")[1]


@pytest.mark.long
def test_bytes_from_l2(evidence):
    before, _ = worst(evidence, "Bytes from L2")
    # Each matmul reads at least its weights and its input.
    weights = 512 * (1024 + 512 + 3 * 1024)
    assert before >= 1 + SLOTS * (3 * 512 + 1024) / weights
    changed = copy.deepcopy(evidence)
    for row in changed.build.decode.rows.values():
        for allocation in row["allocations"]:
            allocation["sectors_read"] *= 4
    assert worst(changed, "Bytes from L2") == (pytest.approx(4 * before), False)


@pytest.mark.long
@pytest.mark.parametrize(("kind", "title"), [("gemm", "matmuls"), ("attention", "other kernels")])
def test_half_filled_sectors_are_a_miss(evidence, kind, title):
    changed = copy.deepcopy(evidence)
    for name, row in changed.build.prefill.rows.items():
        row["sectors_written"] = row["bytes_written"] / (16 if name.startswith(kind) else 32)
    for other in ("matmuls", "other kernels"):
        found = worst(changed, f"Sector efficiency of prefill's stores: {other}")
        assert found == ((50, False) if other == title else (100, True))


@pytest.mark.long
@pytest.mark.parametrize(("index", "title"), [(2, "layers"), (-1, "head")])
def test_a_slow_epilogue_is_a_miss(evidence, index, title):
    changed = copy.deepcopy(evidence)
    for kernel in changed.build.kernels.values():
        kernel.instructions = [Instruction(0, None, opcode, ()) for opcode in ("HGMMA", "EXIT")]
    title = f"Serial global loads after the last wgmma: {title}"
    assert worst(changed, title) == worst(changed, "GPU-wide fences") == (0, True)
    # Each load sets the first scoreboard, and all wait for it.
    added = [Instruction(0, None, name, (), 1 << 52) for name in ["LDG"] * 4 + ["MEMBAR.ALL.GPU"]]
    slow = matmuls(changed.build.plan["step32"])[index]
    changed.build.kernels[slow.kernel].instructions[1:1] = added
    assert worst(changed, title) == (4, False)
    assert worst(changed, "GPU-wide fences") == (1, False)


def test_a_16_bit_cache_is_a_miss(diecast, tmp_path):
    cut = Cut(diecast.parent, tmp_path, SHAPES["llama-3.1-8b"], 132, layers=2)
    narrow, wide = (
        Fp8Cache(32, Build(setting, plan=cut.plan(setting)))
        for setting in (Setting("fp8", 1, "fp8"), Setting("fp8", 1))
    )
    assert {narrow.position_bytes(one, False) for one in narrow.attentions().values()} == {65536}
    assert worst(narrow, "Bytes of a cached element") == (1, True)
    assert worst(wide, "Bytes of a cached element") == (2, False)


@pytest.mark.long
def test_a_longer_loop_over_the_cache_is_a_miss(diecast, tmp_path):
    cache = fp8_cache.gather(Cut(diecast.parent, tmp_path, TINY | {"head_dim": 128}, 132))
    assert worst(cache, "Instructions per cache byte")[1]
    kernel = cache.build.kernels[next(iter(cache.attentions()))]
    for one in kernel.loop_around("QGMMA"):
        if one.name not in ("BRA", "QGMMA"):
            kernel.instructions[one.address // 16] = replace(one, opcode="MUFU.EX2")
    assert not worst(cache, "Instructions per cache byte")[1]


@pytest.mark.long
def test_the_counts_of_several_gpus(program, tmp_path):
    cut = Cut(program("diecast-estimate").parent, tmp_path, TINY, 132)
    whole = several_gpus.plan_steps(cut, 1)
    split = several_gpus.gather(cut, 2, whole)
    assert [next(count.measure(split))[0] for count in GPU_COUNTS[1:]] == [2, 0]
    assert tabulate({"2": split}, GPU_COUNTS)[1] == []
    assert "over 1/N: 2.000" in tabulate({"2": replace(split, steps=whole)}, GPU_COUNTS)[1][0]
