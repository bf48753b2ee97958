"""Quantized checkpoints, held against transformers on the weights that they stand for."""

import json
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from e2e.test_cpu_quantized import with_int8_activations
from e2e.test_stored_formats import IDS, MODEL, STORED
from support.marks import long
from tools.common.accuracy import check, fusions_of, without
from tools.common.dequantized import write_dequantized
from tools.common.fp8_cache import by_checkpoint, with_e4m3_cache
from tools.common.models import Reference, edit_json, random_ids, read_tensors, write_tensors
from tools.common.panels import read_matrices
from tools.common.prequantized import (
    AUTO_ROUND,
    AWQ,
    DESC_ACT,
    FP8,
    GPTQ,
    GPTQMODEL,
    compressed,
    modelopt,
    write_quantized,
)
from tools.common.programs import run

SIZES = {"hidden_size": 192, "intermediate_size": 320, "num_hidden_layers": 1, "dtype": "float16"}
SHORT = ("--context", 32)
W4A16 = compressed("pack-quantized", num_bits=4, group_size=128, actorder="static")
MODELOPT_AWQ = modelopt("W4A16_AWQ", group_size=64, exclude_modules=["lm_*"])
FORMATS = {
    "awq": AWQ,
    "awq symmetric": AWQ | {"zero_point": False},
    "gptq": GPTQ,
    "gptq asymmetric": GPTQ | {"sym": False, "group_size": -1},
    "gptq v2": GPTQMODEL | {"checkpoint_format": "gptq_v2"},
    "gptqmodel": GPTQMODEL,
    "gptqmodel 0.9": GPTQMODEL | {"meta": {"quantizer": "gptqmodel:0.9.0"}},
    "gptqmodel int8": GPTQMODEL | {"bits": 8},
    "auto-round": AUTO_ROUND | {"packing_format": "auto_round"},
    "auto-round gptq": AUTO_ROUND | {"packing_format": "auto_round:auto_gptq"},
    "auto-round awq": AUTO_ROUND | {"packing_format": "auto_round:auto_awq"},
    "w4a16": W4A16,
    "w4a16 asymmetric": compressed("pack-quantized", num_bits=4, group_size=64, symmetric=False),
    "w8a16 int8": compressed("pack-quantized", symmetric=False),
    "w8a8 int8": compressed("int-quantized"),
    "w4a8 asymmetric": compressed("int-quantized", num_bits=4, group_size=32, symmetric=False),
    "fp8 blocks": FP8,
    "fp8 tensor": FP8 | {"weight_block_size": None},
    "fp8 channel": compressed(),
    "fp8 modelopt": modelopt("FP8"),
}
# These change a matmul's input.
PREPARED = {
    "desc_act": DESC_ACT,
    "actorder": compressed("pack-quantized", num_bits=4, group_size=128, actorder="group"),
    "modelopt awq": MODELOPT_AWQ,
}
LAYER = "model.layers.0"
DOWN = f"{LAYER}.mlp.down_proj"


def quick(names, *chosen):
    return [name if name in chosen else long(name) for name in names]


@pytest.fixture
def prequantized(tiny_model, tmp_path):
    """The quantized checkpoint, and a plain one of what it stands for."""

    def make(config, own=None, seed=0, shares_orders=True, **settings):
        source, folder = tiny_model(**SIZES | settings), Path(tempfile.mkdtemp(dir=tmp_path))
        return write_quantized(source, folder, config, own, seed, shares_orders)

    return make


def check_on(compiled, target, stored, plain, *flags):
    artifact = compiled(stored, "--target", target, *SHORT, *flags)
    reference = with_int8_activations if target == "cpu" else Reference.of
    if artifact.info()["kv_dtype"] == "fp8":
        reference = partial(with_e4m3_cache, rounding=by_checkpoint(stored))
    check(artifact, plain, 9, reference=reference)
    return artifact


def assert_values_are_kept(artifact, plain, count=7):
    exact, matrices = read_tensors(plain), read_matrices(artifact.weights)
    quantized = {key: one for key, one in matrices.items() if one.elements not in ("f16", "bf16")}
    assert len(quantized) == count
    for key, matrix in quantized.items():
        np.testing.assert_array_equal(matrix.values, exact[key].numpy(), key)
    return {key.split(".")[-2]: matrix.elements for key, matrix in quantized.items()}


def verdict(diecast, folder, *flags, status=0):
    """What `check` says, which must be the same without the weights."""
    weights, results = folder / "model.safetensors", []
    for before, after in ((weights, folder / "hidden"), (folder / "hidden", weights)):
        result = run(diecast, "check", folder, *SHORT, *flags, status=status)
        results.append(result.stdout + result.stderr.splitlines()[-1])
        before.rename(after)
    assert results[0] == results[1]
    return results[0]


def refusal(diecast, folder, *flags):
    return run(diecast, "compile", folder, "-o", folder / "out", *SHORT, *flags, status=1).stderr


@pytest.mark.parametrize("name", quick(FORMATS, "awq", "fp8 blocks"))
def test_on_the_h100(prequantized, compiled, name):
    stored, plain = prequantized(FORMATS[name])
    artifact = check_on(compiled, "h100", stored, plain)
    assert_values_are_kept(artifact, plain)
    kind = re.search("fp8|int8", name)
    assert artifact.info()["quantization"] == (kind[0] if kind else "int4")


@pytest.mark.parametrize(
    "name",
    quick(
        [name for name in FORMATS if "fp8" not in name],
        *("awq", "awq symmetric", "gptq", "gptq asymmetric", "gptq v2", "gptqmodel"),
        *("gptqmodel int8", "auto-round gptq", "w4a16 asymmetric", "w8a8 int8"),
    ),
)
def test_on_the_cpu(prequantized, compiled, name):
    stored, plain = prequantized(FORMATS[name])
    assert_values_are_kept(check_on(compiled, "cpu", stored, plain), plain)


@pytest.mark.parametrize("name", quick(["awq", "fp8 blocks", "desc_act"], "awq"))
@pytest.mark.parametrize("family", ["phi3", long("qwen2")])
def test_fused_tensors_and_biases(prequantized, compiled, family, name):
    check_on(compiled, "h100", *prequantized((FORMATS | PREPARED)[name], family=family))


@pytest.mark.parametrize("name", FORMATS | PREPARED)
def test_check_says_the_same_without_the_weights(diecast, prequantized, name):
    stored, _ = prequantized((FORMATS | PREPARED)[name])
    if name == "modelopt awq":
        # Only the tensors tell which inputs are scaled, and so the memory differs a little.
        tensors = read_tensors(stored)
        write_tensors(stored, {key: one for key, one in tensors.items() if "pre_" not in key})
    said = verdict(diecast, stored, "--target", "h100" if "fp8" in name else "cpu")
    assert re.search("llama in fp8" if "fp8" in name else "llama in int[48]", said)


@pytest.mark.parametrize("shares_orders", [True, False])
@pytest.mark.parametrize("name", PREPARED)
@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_inputs_are_reordered_or_scaled(prequantized, compiled, target, name, shares_orders):
    check_on(compiled, target, *prequantized(PREPARED[name], shares_orders=shares_orders))


def test_activation_order_costs_three_vectors_and_a_kernel(diecast, prequantized, compiled):
    """Norms take in the reordering for QKV and the gate, and the gate's rows that for down_proj."""
    stored, plain = prequantized(DESC_ACT)
    artifact = check_on(compiled, "h100", stored, plain)
    orders = [name for name in load_file(artifact.weights) if name.endswith(".column_order")]
    assert sorted(name.split(".")[-2] for name in orders) == ["gate_proj", "o_proj", "q_proj"]
    assert {matrix.elements for matrix in read_matrices(artifact.weights).values()} == {"int4"}

    def launches(folder):
        stop = ("--stop-after", "plan-memory", "-o", "-")
        plan = run(diecast, "compile", folder, *SHORT, *stop).stdout
        return plan.split("plan.entry")[1].count("plan.launch")

    assert launches(stored) == launches(prequantized(GPTQ | {"sym": False})[0]) + 1


@pytest.mark.parametrize(
    "settings",
    [
        {"mlp_bias": True, "attention_bias": True},
        {"family": "phi3"},
        long({"family": "gemma2"}),
        long({"family": "falcon", "hidden_size": 128, "ffn_hidden_size": 192}),
    ],
    ids=str,
)
@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_activation_order_in_other_layers(prequantized, compiled, target, settings):
    check_on(compiled, target, *prequantized(DESC_ACT, **settings))


@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_activation_order_without_fusions(diecast, prequantized, compiled, target):
    check_on(compiled, target, *prequantized(DESC_ACT), *without(fusions_of(diecast)))


def test_weights_in_another_activation_order(prequantized, for_cpu):
    """The order is in the weights file. Only a file that needs other kernels is refused."""
    ids = random_ids(9)
    first, tuned, unshared, unordered = (
        for_cpu(prequantized(config, seed=seed, shares_orders=shares)[0], *SHORT)
        for config, seed, shares in [
            (DESC_ACT, 0, True),
            (DESC_ACT, 1, True),
            (DESC_ACT, 0, False),
            (GPTQ | {"sym": False}, 0, True),
        ]
    )
    swapped = first.score(ids, 5, "--weights", tuned.weights)
    np.testing.assert_array_equal(swapped, tuned.score(ids, 5))
    for other in (unshared, unordered):
        said = first.run("generate", "--ids", 1, "--weights", other.weights, status=1).stderr
        assert "layout" in said


INT8_HEAD = {"bits": 8, "group_size": 64, "sym": True}
W8A8_GROUP = FORMATS["w8a8 int8"]["config_groups"]["group_0"] | {"format": "int-quantized"}
W8A8_TARGETS = [r"re:.*\.\d+\.self_attn\.(?!q)", f"{LAYER}.mlp.gate_proj"]
MIXED_GROUPS = W4A16["config_groups"] | {"group_1": W8A8_GROUP | {"targets": W8A8_TARGETS}}
# The config, the configs of single modules, and those modules' elements.
MIXED = {
    "dynamic": (
        DESC_ACT | {"lm_head": True, "dynamic": {"lm_head": INT8_HEAD, "-:.*up_proj": {}}},
        {"lm_head": DESC_ACT | INT8_HEAD, "up_proj": None},
        {"lm_head": "int8", "up_proj": "f16", "q_proj": "int4"},
    ),
    "extra_config": (
        FORMATS["auto-round"]
        | {"extra_config": {"k_proj": {"bits": 8}, f"{LAYER}.mlp.up_proj": {"bits": 16}}},
        {"k_proj": FORMATS["auto-round"] | {"bits": 8}, "up_proj": None},
        {"k_proj": "int8", "up_proj": "f16", "q_proj": "int4"},
    ),
    "config_groups": (
        W4A16 | {"config_groups": MIXED_GROUPS, "ignore": ["lm_head", "re:.*down"]},
        dict.fromkeys(["k_proj", "v_proj", "o_proj", "gate_proj"], FORMATS["w8a8 int8"])
        | {"down_proj": None},
        {"k_proj": "int8", "down_proj": "f16", "q_proj": "int4"},
    ),
}


@pytest.mark.parametrize("name", MIXED)
@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_formats_that_differ_by_module(diecast, prequantized, compiled, target, name):
    config, own, expected = MIXED[name]
    stored, plain = prequantized(config, own)
    matrices = read_matrices(check_on(compiled, target, stored, plain).weights)
    elements = {key.split(".")[-2]: matrix.elements for key, matrix in matrices.items()}
    assert {key: elements.get(key, "f16") for key in expected} == expected
    verdict(diecast, stored, "--target", target)


@pytest.mark.parametrize(
    ("target", "config"),
    [
        ("cpu", GPTQ | {"lm_head": True}),
        ("cpu", W4A16 | {"ignore": []}),
        long("h100", W4A16 | {"ignore": []}),
        long("h100", compressed() | {"ignore": []}),
    ],
    ids=["gptq", "w4a16", "w4a16 h100", "fp8"],
)
def test_a_tied_head_that_is_quantized(diecast, prequantized, compiled, target, config):
    stored, plain = prequantized(config, {"lm_head": config}, tie_word_embeddings=True)
    assert "lm_head" in assert_values_are_kept(check_on(compiled, target, stored, plain), plain, 8)
    verdict(diecast, stored, "--target", target)


@pytest.mark.parametrize("target", ["cpu", long("h100")])
def test_a_tied_embedding_that_is_quantized(diecast, prequantized, compiled, target):
    targets = ["Linear", "Embedding"]
    config = compressed("pack-quantized", targets, num_bits=4, group_size=32) | {"ignore": []}
    stored, plain = prequantized(config, {"embed_tokens": config}, tie_word_embeddings=True)
    assert "embed_tokens" in assert_values_are_kept(
        check_on(compiled, target, stored, plain), plain, 8
    )
    verdict(diecast, stored, "--target", target)


def test_an_embedding_in_activation_order_is_refused(diecast, prequantized):
    stored, _ = prequantized(DESC_ACT, {"lm_head": DESC_ACT}, tie_word_embeddings=True)
    write_tensors(
        stored, {key: one for key, one in read_tensors(stored).items() if "embed" not in key}
    )
    assert "lm_head is in activation order" in refusal(diecast, stored)


CACHE = {"kv_cache_scheme": {"num_bits": 8, "type": "float", "strategy": "tensor"}}


@pytest.mark.parametrize(
    ("config", "scales"),
    [
        (compressed() | CACHE, ["k_scale", "v_scale"]),
        long(modelopt("FP8", kv_cache_quant_algo="FP8"), ["k_proj.k_scale", "v_proj.v_scale"]),
        long(FP8 | {"kv_cache_scheme": "static"}, ["kv_scale", "k_proj.output_scale"]),
    ],
    ids=["compressed-tensors", "modelopt", "autofp8"],
)
def test_scales_for_the_cache(prequantized, compiled, config, scales):
    stored, plain = prequantized(config)
    added = {f"{LAYER}.self_attn.{name}": torch.tensor([0.01]) for name in scales}
    write_tensors(stored, read_tensors(stored) | added)
    assert check_on(compiled, "h100", stored, plain).info()["kv_dtype"] == "fp8"


def test_only_the_cache_is_quantized(diecast, own_model):
    folder = own_model()
    config = {"quant_method": "compressed-tensors", "format": "dense", "config_groups": {}} | CACHE
    edit_json(folder / "config.json", quantization_config=config)
    write_tensors(folder, read_tensors(folder) | {f"{LAYER}.self_attn.k_scale": torch.ones(1)})
    assert "in bf16" in verdict(diecast, folder, "--target", "cpu")
    assert "in int8" in verdict(diecast, folder, "--target", "cpu", "--quant", "int8")


@pytest.mark.parametrize(
    ("config", "file", "settings"),
    [
        (GPTQ, "quantize_config.json", {"bits": 4, "group_size": 32, "desc_act": False}),
        (AWQ, "quant_config.json", {"w_bit": 4, "q_group_size": 64, "zero_point": True}),
    ],
    ids=["autogptq", "autoawq"],
)
def test_settings_in_a_file_of_their_own(diecast, prequantized, for_cpu, config, file, settings):
    stored, plain = prequantized(config)
    edit_json(stored / "config.json", drop=["quantization_config"])
    (stored / file).write_text(json.dumps(settings))
    assert_values_are_kept(for_cpu(stored, *SHORT), plain)
    verdict(diecast, stored, "--target", "cpu")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (AWQ | {"version": "gemv"}, "version"),
        (AWQ | {"bits": 8}, "AWQ's layout"),
        (GPTQ | {"bits": 3}, "bits"),
        (GPTQ | {"group_size": 48}, "group_size"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"dynamic": {"+:.*gate": {"bits": 2}}}, "gate.bits is 2"),
        (GPTQ | {"dynamic": {"-:(": {}}}, "no valid regular expression"),
        (AUTO_ROUND | {"data_type": "nv_fp"}, "nv_fp"),
        (AUTO_ROUND | {"packing_format": "auto_round:llm_compressor"}, "packing_format"),
        (AUTO_ROUND | {"act_bits": 8}, "act_bits"),
        (AUTO_ROUND | {"rotation_config": {"block_size": 32}}, "rotation_config"),
        (FP8 | {"weight_block_size": [64, 64]}, "weight_block_size"),
        (compressed("nvfp4-pack-quantized"), "nvfp4"),
        (compressed(num_bits=4), "num_bits"),
        (compressed("pack-quantized", num_bits=3), "num_bits"),
        (W4A16 | {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        (W4A16 | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        (W4A16 | {"ignore": [f"x{index}" for index in range(20_000)]}, "at most 16384"),
        (modelopt("NVFP4"), 'hf_quant_config.json: quantization.quant_algo is "NVFP4"'),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_variants_are_refused_by_name(diecast, own_model, config, words):
    folder = own_model()
    if "quantization" in config:
        (folder / "hf_quant_config.json").write_text(json.dumps(config))
    else:
        edit_json(folder / "config.json", quantization_config=config)
    assert words in refusal(diecast, folder)
    verdict(diecast, folder, status=1)


def test_a_pattern_that_backtracks_without_end(diecast, prequantized):
    stored, _ = prequantized(W4A16 | {"ignore": ["re:(.*.*)*\\1x{9}"]})
    assert "takes too long" in verdict(diecast, stored, status=1)


@pytest.mark.parametrize(
    ("config", "part", "change", "words"),
    [
        (GPTQ, "g_idx", lambda order: order.flip(0), "reorders the columns"),
        (GPTQ, "qzeros", lambda zeros: zeros + 1, "sym and checkpoint_format"),
        (GPTQ, "bias", lambda bias: bias + 1, "no use for tensor"),
        (GPTQ, "scales", lambda scales: scales / 0, "no finite f16"),
        (GPTQ, "qweight", lambda words: words.short(), "of type I16"),
        (GPTQ, "qweight", lambda words: words[1:], "has shape"),
        # AutoGPTQ's words, where the third zero point is 0.
        (DESC_ACT, "qzeros", lambda zeros: zeros * 0 + (-1 << 8 | 0x76), "lost zero points"),
        (DESC_ACT, "g_idx", lambda order: order // 2, "group_size columns"),
        (DESC_ACT, "g_idx", lambda order: order - 1, "group_size columns"),
        (FORMATS["awq symmetric"], "qzeros", lambda zeros: zeros + 1, "not symmetric"),
        (FORMATS["w4a8 asymmetric"], "weight", lambda levels: levels + 1, "more than num_bits"),
        (W4A16, "weight_scale", lambda scales: scales.T.contiguous(), "has shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tensors_that_belie_the_config_are_refused(
    diecast, prequantized, config, part, change, words
):
    stored, _ = prequantized(config)
    tensors = read_tensors(stored)
    write_tensors(stored, tensors | {f"{DOWN}.{part}": change(tensors[f"{DOWN}.{part}"])})
    message = refusal(diecast, stored, "--target", "cpu")
    assert words in message
    assert DOWN in message


@pytest.mark.parametrize("config", [FP8, modelopt("FP8")], ids=["fp8", "modelopt"])
def test_options_that_do_not_apply(diecast, prequantized, config):
    stored, _ = prequantized(config)
    assert "quantized already" in verdict(diecast, stored, "--quant", "int4", status=1)
    assert "for --target h100" in verdict(diecast, stored, "--target", "cpu", status=1)


@pytest.mark.parametrize(
    ("name", "config"),
    [("cpu-gptq", GPTQ), ("h100-awq", AWQ), long("h100-fp8", FP8)],
    ids=["gptq", "awq", "fp8"],
)
def test_weights_files_of_version_1(compiled, tmp_path, name, config):
    path, target = STORED / "v1" / f"{name}.weights", name.split("-")[0]
    stored, _ = write_quantized(MODEL, tmp_path, config)
    logits = compiled(stored, "--target", target, *SHORT).score(IDS, 5, "--weights", path)
    reference = with_int8_activations if target == "cpu" else Reference.of
    reference(write_dequantized(MODEL, path, tmp_path / "held"), IDS).check_logits(logits, 5)
