"""./dev counts, on a shape small enough to work its figures out on paper."""

import copy
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tools.common.plan import Buffer
from tools.common.programs import run
from tools.common.sass import Kernel, parse_instructions
from tools.common.shapes import shape
from tools.counts import figures
from tools.counts.__main__ import gather, show
from tools.counts.evidence import SIMULATED, Build, Evidence, matmuls
from tools.counts.loops import main_loop
from tools.counts.table import COUNTS, tabulate

ROOT = Path(__file__).resolve().parents[3]
HIDDEN, INTERMEDIATE, KV_WIDTH = 512, 1008, 256


@pytest.fixture(scope="module")
def evidence(diecast):
    return gather(shape(4, HIDDEN, INTERMEDIATE, 8, 4, 8192, 2048), 2, 1, diecast.parent)


def missed(evidence):
    """The titles of the counts that miss."""
    _, misses = tabulate({"tiny": evidence})
    return {count.title for count in COUNTS if any(f" {count.title}: " in one for one in misses)}


def test_a_loop_against_its_budget():
    turn = ["LOP3.LUT R1, R2"] * 10 + ["HMUL2.BF16_V2 R1, R2"] * 4 + ["HGMMA.64x8x16 R1"] * 2
    # An inner wait, the loop, an outer loop, and a slow path that comes back from the end.
    lines = ["MOV R1, R2", "@P0 BRA 0x10", *turn, "@P0 BRA 0x10", "@P1 BRA 0x0", "EXIT", "BRA 0x20"]
    listing = "\n".join(f"/*{16 * n:04x}*/ {line} ;" for n, line in enumerate(lines))
    kernel = Kernel(parse_instructions(listing), {}, threads=128, registers=32)
    loop = main_loop(kernel, Buffer("matrix", bytes=18, elements=32))
    assert (loop.instructions, loop.busiest_pipe, loop.weights) == (18, 10, 16)
    assert loop.budget == pytest.approx(5.19, abs=0.01)
    assert loop.load == pytest.approx(10 / 16 / (5.19 / 2), abs=0.01)


def test_waves():
    assert [figures.busy_percent(tiles, 132) for tiles in (66, 132, 198, 264)] == [50, 100, 75, 100]


def test_what_was_not_counted_is_a_miss(capsys):
    spilled = Build(SIMULATED[0], faults=["gemm_1: 8 bytes stack frame"])
    assert missed(Evidence(132, {}, [spilled])) == {count.title for count in COUNTS}
    assert "gemm_1: 8 bytes stack frame" in show({"tiny": Evidence(132, {}, [spilled])})[-1]
    assert "not counted MISS" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["llama-9"], "no shape 'llama-9'; choose"),
        (["--sms=0"], "--sms is 0"),
        (["--format=fp8"], "add --only serving"),
    ],
)
def test_wrong_usage(words, message):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert (
        message
        in run(sys.executable, "-m", "tools.counts", *words, status=2, env=environment).stderr
    )


def test_a_step_needs_an_artifact(program, diecast):
    step = program("diecast-step")
    assert "is no artifact for the H100" in run(step, diecast, "decode", 1, status=1).stderr
    assert "Usage" in run(step, diecast, "decode", "1x", status=2).stderr


@pytest.mark.long
def test_a_step_reads_each_weight_and_each_sequence(evidence):
    layer = 2 * HIDDEN * (HIDDEN + KV_WIDTH) + 3 * HIDDEN * INTERMEDIATE
    for setting, step in figures.decode_steps(evidence):
        caches = {one for launch in step.launches for one in launch.buffers if one.kind == "cache"}
        read = sum(step.read(launch, list(caches), "bytes_read") for launch in step.launches)
        # 300 positions take five pages.
        assert read == setting.batch * 320 * 2 * KV_WIDTH * 2
        if setting.format == "bf16":
            needed = 2 * (layer + 8192 * HIDDEN + setting.batch * 300 * 2 * KV_WIDTH) + 12 * HIDDEN
            found = figures.needed_bytes(step.launches, setting.batch)
            assert found == pytest.approx(needed, rel=0.005)
    # The depth of 1008 is padded to 1024.
    assert max(figures.padding(evidence))[0] == pytest.approx(100 * 16 / 1024)


def scale(key, factor):
    def change(row):
        for counts in (row, *row["allocations"]):
            if key in counts:
                counts[key] = max(counts[key], 1) * factor

    return change


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "change", "title"),
    [
        (
            "decode",
            scale("distinct_bytes_read", 1.2),
            "Distinct bytes over weights + cache: batch 1",
        ),
        ("decode", scale("bytes_read", 1.01), "Requests of each matrix or cache byte"),
        ("decode", scale("early_bytes_read", 0.1), "Weights in flight per SM"),
        ("decode", scale("sectors_read", 1.01), "Sector efficiency of weight loads"),
        ("prefill", scale("bank_conflicts", 1), "Bank-conflict replays"),
        ("prefill", scale("tensor_operations", 0.9), "Prefill operations as wgmma"),
        ("prefill", scale("tensor_operations", 1.1), "Padding among them"),
    ],
)
def test_a_worse_count_is_a_miss(evidence, kind, change, title):
    assert title not in missed(evidence)
    first = evidence.builds[0]
    step = copy.deepcopy(getattr(first, kind))
    change(step.rows[matmuls(step.launches)[2].kernel])
    builds = [replace(first, **{kind: step}), *evidence.builds[1:]]
    assert title in missed(replace(evidence, builds=builds))


@pytest.mark.long
def test_more_sms_than_tiles_is_a_miss(evidence):
    titles = {"SMs with work: decode", "SMs with work: prefill of 2048"}
    assert not titles & missed(replace(evidence, sms=1))
    assert titles <= missed(replace(evidence, sms=1000))
