"""`--kv-dtype fp8`, held against transformers with the same rounding of its keys and values."""

import json

import numpy as np
import pytest
import torch

from e2e.machine_rules import check_rules
from e2e.test_batches import MODELS, NO_REUSE, check_logprobs, prompts_of, scored
from e2e.test_prequantized import verdict
from e2e.test_ragged_steps import SMALL
from support.marks import long
from tools.common.accuracy import GROUPS, VARIANTS, check, fusions_of, sizes, without
from tools.common.families import FAMILIES
from tools.common.fp8_cache import by_checkpoint, by_position, rounding_the_cache, with_e4m3_cache
from tools.common.models import (
    edit_json,
    logits_of,
    random_ids,
    read_tensors,
    relative_error,
    write_tensors,
)
from tools.common.plan import read_plan
from tools.common.programs import run
from tools.common.sass import disassemble
from tools.common.shapes import FULL_SIZES, SHAPES

FP8 = ("--kv-dtype", "fp8")
SHORT = ("--context", 32)
CASES = FAMILIES | GROUPS | {name: VARIANTS[name] for name in ("head128", "qwen3", "qwen3_odd")}
# It has heads of 512.
del CASES["gemma4"]
CASES["head192"] = {"head_dim": 192}
# The attention of the last needs more registers than two blocks on an SM can have.
QUICK = ("llama2", "mistral", "gemma2", "qwen3", "group3", "qwen3_odd")
ONE_LAYER = sizes(128, 64, 128, heads=4, kv_heads=2, head=64) | {"num_hidden_layers": 1}
ATTENTION = "model.layers.0.self_attn"


@pytest.mark.parametrize("name", [name if name in QUICK else long(name) for name in CASES])
def test_families(compiled, tiny_model, name):
    folder = tiny_model(**CASES[name])
    artifact = compiled(folder, *FP8, "--context", 160)
    # Decoding goes on into a new page.
    check(artifact, folder, 124, decoded=8, reference=with_e4m3_cache)


def test_heads_of_512_are_refused(diecast, tiny_model):
    refusal = run(diecast, "check", tiny_model(**FAMILIES["gemma4"]), *FP8, *SHORT, status=1).stderr
    assert "an fp8 cache holds heads of up to 256; use --kv-dtype 16bit" in refusal


@pytest.mark.long
def test_without_fusions(compiled, diecast, tiny_model):
    folder = tiny_model(**VARIANTS["qwen3"])
    artifact = compiled(folder, *FP8, *SHORT, *without(fusions_of(diecast)))
    check(artifact, folder, 20, decoded=8, reference=with_e4m3_cache)


@pytest.mark.parametrize("name", ["window", *(long(name) for name in ("plain", "odd", "qwen3"))])
def test_a_batch_with_reused_prefixes(compiled, tiny_model, name):
    folder = tiny_model(**MODELS[name])
    artifact = compiled(folder, *FP8, "--batch", 3, "--context", 320)
    shared, *tails = prompts_of([151, 1, 9, 70, 40])
    prompts = [shared, *(shared + tail for tail in tails), tails[1]]
    check_logprobs(folder, prompts, artifact.answers(scored(prompts, 3)), with_e4m3_cache)


def test_split_attention(compiled, tiny_model):
    folder = tiny_model(**(SMALL | {"num_hidden_layers": 2}))
    artifact = compiled(folder, *FP8, "--batch", 3, "--context", 1400, "--candidate", 3)
    first, *others = prompts_of([1290, 70, 5])
    prompts = [first, first + others[0], *others]
    answers = artifact.simulated("--fast").answers(scored(prompts, 3))
    check_logprobs(folder, prompts, answers, with_e4m3_cache)


def test_every_seed_of_the_simulator_gives_the_same_bits(compiled, tiny_model):
    artifact = compiled(tiny_model(**CASES["llama2"]), *FP8, "--context", 160)
    first, *others = (
        artifact.simulated("--seed", seed, "--sms", sms).score(random_ids(131), 127)
        for seed, sms in ((0, 132), (3, 8), (4, 114))
    )
    for logits in others:
        np.testing.assert_array_equal(logits, first)


def distance(found, folder, ids, rounding):
    """From transformers in f32, whose keys and values are rounded just so."""
    with rounding_the_cache(rounding):
        return relative_error(found, logits_of(folder, ids))


@pytest.mark.parametrize("factor", [2.0**12, 2.0**-14])
def test_keys_and_values_of_any_size(compiled, own_model, factor):
    """With a fixed scale of 1, these would saturate or vanish. The model computes the same."""
    folder = own_model(**ONE_LAYER)
    tensors = read_tensors(folder)
    for name, power in {"k": 1, "v": 1, "q": -1, "o": -1}.items():
        tensors[f"{ATTENTION}.{name}_proj.weight"] *= factor**power
    write_tensors(folder, tensors)
    check(compiled(folder, *FP8, *SHORT), folder, 20, decoded=8, reference=with_e4m3_cache)


@pytest.mark.parametrize(
    ("side", "family"), [("k", "gemma2"), ("v", "llama"), long("k", "llama"), long("q", "llama")]
)
def test_an_overflow_is_an_error(compiled, own_model, side, family):
    """Even under Gemma's soft cap."""
    folder = own_model(family=family, dtype="float16", **ONE_LAYER)
    tensors = read_tensors(folder)
    # Only one token has this feature, and one number of its head is then infinite in f16.
    embedding, bad = tensors["model.embed_tokens.weight"], 100
    embedding[:, 0] = embedding[bad] = 0
    embedding[bad, 0] = 1
    tensors[f"{ATTENTION}.{side}_proj.weight"][3, 0] = 60000
    write_tensors(folder, tensors)
    artifact = compiled(folder, *FP8, *SHORT)
    lines = scored([[1, 2, 3, bad], [1, 2]], 2)
    failed, sound = artifact.answers(lines, NO_REUSE, status=1)
    assert "NaN" in failed["error"]
    # This one takes over the page that holds the overflow.
    assert len(sound["ids"]) == 2


SCHEME = {"num_bits": 8, "type": "float", "strategy": "tensor"}
COMPRESSED = {"quant_method": "compressed-tensors", "format": "dense", "config_groups": {}}
# No powers of two apart, or they would round alike.
SCALES = {"k": [0.031, 0.043], "v": [0.037, 0.053]}


def declare(folder, scales, config=COMPRESSED | {"kv_cache_scheme": SCHEME}):
    edit_json(folder / "config.json", quantization_config=config)
    added = {f"{ATTENTION}.{name}": torch.tensor(value) for name, value in scales.items()}
    write_tensors(folder, read_tensors(folder) | added)


@pytest.mark.parametrize(
    ("name", "heads"),
    [("{0}_scale", 2), ("{0}_proj.{0}_scale", 1), long("{0}_proj.output_scale", 1)],
    ids=["llmcompressor", "modelopt", "output"],
)
def test_the_checkpoints_scales_are_used(compiled, own_model, tiny_model, name, heads):
    folder, plain = (
        own_model(dtype="float16", **ONE_LAYER),
        tiny_model(dtype="float16", **ONE_LAYER),
    )
    declare(folder, {name.format(side): scales[:heads] for side, scales in SCALES.items()})
    ids = random_ids(30, 128)
    found = compiled(folder, *SHORT).score(ids, 25)
    near = distance(found, plain, ids, by_checkpoint(folder))
    assert near < distance(found, plain, ids, by_position) / 3


@pytest.mark.parametrize("scales", [(1e-4, 1e3), long((0.0, float("nan")))], ids=str)
def test_a_scale_that_suits_no_row_is_not_used(compiled, own_model, tiny_model, scales):
    folder, plain = own_model(**ONE_LAYER), tiny_model(**ONE_LAYER)
    declare(folder, dict(zip(("k_scale", "v_scale"), scales, strict=True)))
    ids = random_ids(30, 128)
    np.testing.assert_array_equal(
        compiled(folder, *SHORT).score(ids, 25), compiled(plain, *FP8, *SHORT).score(ids, 25)
    )


@pytest.mark.parametrize(
    ("config", "is_fp8"),
    [
        (COMPRESSED | {"kv_cache_scheme": SCHEME}, True),
        (COMPRESSED | {"kv_cache_scheme": SCHEME | {"type": "int"}}, False),
        (COMPRESSED | {"kv_cache_scheme": None}, False),
        ({"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"}, True),
        ({"quant_method": "modelopt", "quant_algo": None, "kv_cache_scheme": "NVFP4"}, False),
    ],
)
def test_auto_follows_the_checkpoint_on_the_h100(diecast, own_model, config, is_fp8):
    folder = own_model(**ONE_LAYER)
    declare(folder, {"k_scale": 0.5, "v_scale": 0.5}, config)
    assert ("KV cache in fp8" in verdict(diecast, folder)) == is_fp8
    for flags in (("--target", "cpu"), ("--kv-dtype", "16bit")):
        assert "fp8" not in verdict(diecast, folder, *flags)


def test_the_weights_file_is_the_same(compiled, own_model):
    folder = own_model(**ONE_LAYER)
    declare(folder, {"k_scale": 0.03, "v_scale": 0.04})
    narrow, wide = compiled(folder, *SHORT), compiled(folder, *SHORT, "--kv-dtype", "16bit")
    assert narrow.weights.read_bytes() == wide.weights.read_bytes()
    assert (narrow.info()["kv_dtype"], wide.info()["kv_dtype"]) == ("fp8", "bf16")


def test_the_cpu_refuses_it(diecast, tiny_model):
    refusal = run(diecast, "check", tiny_model(), *FP8, "--target", "cpu", status=1).stderr
    assert "--kv-dtype fp8 is for --target h100" in refusal


CONFIGS = SHAPES | FULL_SIZES


def cut_of(name, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(CONFIGS[name] | {"num_hidden_layers": 1, "vocab_size": 1024}))
    return config, "--random-weights", 0, *FP8


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "batch"),
    [
        *((name, 1) for name in ("qwen3-0.6b", "falcon-7b", "gemma-2-9b", "phi-3-mini")),
        *((name, 256) for name in ("llama-3.1-8b", "llama-3.2-1b", "gemma-2-27b", "gemma-3-12b")),
    ],
)
def test_full_size_kernels(compiled, diecast, tmp_path, name, batch):
    model = (*cut_of(name, tmp_path), "--batch", batch)
    artifact = compiled(*model)
    kernels, info = disassemble(artifact.path), artifact.info()
    check_rules(CONFIGS[name], read_plan(diecast, *model), kernels)
    if name.startswith("llama"):
        positions = batch * info["context"] * info["kv_heads"]
        assert info["kv_cache_bytes"] == positions * 2 * (info["head_size"] + 4)
    # For two blocks on an SM, three warps must fit in a quarter of its registers.
    if info["head_size"] <= 128 and info["heads"] <= 64 * info["kv_heads"]:
        attention = [kernel for key, kernel in kernels.items() if key.startswith("attention")]
        assert max(kernel.registers for kernel in attention) <= 16384 // (3 * 32)


@pytest.mark.parametrize("head", [128, long(64), long(256)])
def test_no_bank_conflicts_and_whole_sectors(compiled, tiny_model, tmp_path, head):
    folder = tiny_model(**ONE_LAYER | {"head_dim": head})
    report = tmp_path / "report.json"
    artifact = compiled(folder, *FP8, "--context", 128).simulated("--fast", "--report", report)
    artifact.score(random_ids(128, 128), 128)
    rows = {row["name"].split("_e4m3")[0]: row for row in json.loads(report.read_text())["kernels"]}
    assert rows["attention"]["shared_requests"] > 0
    assert rows["attention"]["bank_conflicts"] == 0
    assert rows["attention"]["blocks_per_sm"] >= (2 if head <= 128 else 1)
    stored = 128 * ONE_LAYER["num_key_value_heads"] * 2 * (head + 4)
    assert rows["append"]["bytes_written"] == 32 * rows["append"]["store_sectors"] == stored
