"""Matmuls in clusters, under schedules that a tuning file pins, with all the simulator's checks."""

import json

import pytest

from e2e.test_batches import check_logprobs, prompts_of, scored
from support.marks import long
from tools.common.accuracy import BIASED, check, sizes
from tools.common.dequantized import reference_for, write_dequantized
from tools.common.schedules import read_schedules

# Neither the rows nor the depths are whole tiles, and the row tiles of each matmul are odd.
MODEL = sizes(600, 650, 131, heads=3, kv_heads=1, head=64) | BIASED | {"num_hidden_layers": 1}
SECTIONS = {"none": "bf16", "int4": "int4-32", "fp8": "fp8-channel"}


@pytest.fixture
def pinned(diecast, compiled, tiny_model, tmp_path):
    """pinned(quant, flags, change) gives the artifact, and the model that its weights stand for.
    `change` returns the fields to replace in the schedule of each matmul."""

    def make(quant, flags, change):
        folder = tiny_model(**MODEL)
        flags = ("--quant", quant, "--sms", 8, *flags)
        schedules = read_schedules(diecast, folder, *flags)
        wanted = {
            name: fields | changed
            for name, fields in schedules.items()
            if (changed := change(name, fields))
        }
        path = tmp_path / "tuning.json"
        sections = {f"h100/8 {SECTIONS[quant]}": wanted}
        path.write_text(json.dumps({"diecast_tuning": 2, "schedules": sections}))
        taken = read_schedules(diecast, folder, *flags, "--tuning", path)
        assert wanted and {name: taken[name] for name in wanted} == wanted
        artifact = compiled(folder, *flags, "--tuning", path)
        if quant != "none":
            folder = write_dequantized(folder, artifact.weights, tmp_path / "dequantized")
        return artifact, folder

    return make


def split_into(splits):
    def change(name, _):
        depth = int(name.rpartition("x")[2])
        if "/swapped" in name:
            count = min(splits, -(-depth // 128))
            return {"splits": count, "stages": 2, "cluster": 1, "blocks": 0}
        return None

    return change


@pytest.mark.parametrize(
    ("quant", "splits", "length"),
    [("none", 3, 19), long("int4", 5, 50), long("int4", 2, 9), long("fp8", 3, 100)],
)
def test_split_k(pinned, quant, splits, length):
    """The last split that gets tokens has fewer than the others, and any after it has none."""
    artifact, folder = pinned(quant, ("--context", length + 12), split_into(splits))
    check(artifact, folder, length, reference=reference_for(quant, length))


@pytest.mark.long
def test_split_k_in_a_batch(pinned):
    artifact, folder = pinned("none", ("--context", 32, "--batch", 12), split_into(3))
    prompts = prompts_of(range(1, 12))
    check_logprobs(folder, prompts, artifact.answers(scored(prompts, 3)))


@pytest.mark.parametrize(
    ("quant", "blocks"), [("none", 0), long("none", 4), long("int4", 4), long("fp8", 0)]
)
def test_two_by_two(pinned, quant, blocks):
    """The last tile of tokens is nearly empty, and the last cluster has a row tile too many."""

    def change(name, _):
        tile = {"rows": 128, "tokens": 128, "stages": 3, "cluster": 4, "blocks": blocks}
        return tile if name.startswith(("step512/gemm", "step512/swapped")) else None

    artifact, folder = pinned(quant, ("--context", 512), change)
    check(artifact, folder, 390, decoded=1, reference=reference_for(quant, 390))


@pytest.mark.long
def test_an_idle_block_of_a_gemm_reads_nothing(compiled, tiny_model):
    """A step of few tokens for its entry leaves tiles empty, and their rows of the next norm's
    gain lie past its end."""
    shape = sizes(384, 384, 131, heads=2, kv_heads=2, head=64)
    folder = tiny_model(**shape, num_hidden_layers=1, max_position_embeddings=1024)
    artifact = compiled(folder, "--context", 1024)
    check(artifact, folder, 520, decoded=1)
