"""Files from llama.cpp's converter and quantizer, against transformers."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch

from compiler.gguf import llama_cpp
from e2e.test_cpu_quantized import with_int8_activations
from e2e.test_mtp import check_mtp, write_mtp_layer
from support.checks import assert_refused
from support.marks import long
from tools.common import models
from tools.common.accuracy import check, sizes
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.families import FAMILIES, QWEN3_5
from tools.common.models import Reference
from tools.common.panels import read_matrices
from tools.common.programs import run

# The converter cuts some embeddings down to the tokenizer's size.
TOKENS = {"tokenizer": True, "vocab_size": 257}
IDS = models.random_ids(110, 257)
HEADS = sizes(256, 512, 257, heads=4, kv_heads=2, head=64)
# These settings are what llama.cpp assumes, since a file has no key for them.
ASSUMED = {
    "mistral": {"sliding_window": None},
    "qwen2": {"use_sliding_window": False},
    "falcon7b": {"num_kv_heads": 1},
    "falcon40b": {"bias": False},
    "gemma2": {"query_pre_attn_scalar": 256},
    "gemma3": {"query_pre_attn_scalar": 64, "sliding_window_pattern": 6, "num_hidden_layers": 6},
    "gpt2": {"n_ctx": 256},
    "granite": {"num_attention_heads": 2},
    "smollm3": {"no_rope_layers": [1, 1, 1, 0], "num_hidden_layers": 4},
    "ministral3": {
        "rope_parameters": FAMILIES["ministral3"]["rope_parameters"]
        | {"mscale": 1.0, "mscale_all_dim": 1.0}
    },
    "qwen3_moe": {"norm_topk_prob": True, "mlp_only_layers": []},
    "gemma4_small": {"vocab_size_per_layer_input": 257},
}
MODELS = {name: settings | ASSUMED.get(name, {}) | TOKENS for name, settings in FAMILIES.items()}
MODELS["qwen3"] = {"family": "qwen3", "tie_word_embeddings": True} | TOKENS
MODELS["biases"] = {"attention_bias": True, "mlp_bias": True} | TOKENS
# Their widths are whole superblocks.
WIDE = {
    "llama": FAMILIES["llama3"] | HEADS | TOKENS,
    "qwen3_5_moe": MODELS["qwen3_5_moe"]
    | HEADS
    | {
        "moe_intermediate_size": 256,
        "linear_value_head_dim": 64,
        "shared_expert_intermediate_size": 256,
    },
}
TYPES = [
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]


@pytest.fixture(scope="module")
def converted(tiny_model, tmp_path_factory):
    @cache
    def make(name, kind="f32", wide=False):
        folder = tiny_model(**(WIDE if wide else MODELS)[name])
        flags = ["--outtype", kind, *["--no-mtp"] * name.startswith("qwen3_5")]
        return folder, llama_cpp.convert(
            folder, tmp_path_factory.mktemp(name) / "model.gguf", *flags
        )

    return make


@pytest.mark.parametrize("name", [name if name == "qwen3_5_moe" else long(name) for name in MODELS])
def test_each_family(converted, for_cpu, name):
    folder, file = converted(name)
    artifact = for_cpu(file, "--dtype", "f32", "--context", 128)
    Reference.in_f32(folder, IDS).check_logits(artifact.score(IDS, 100), 100)


@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_each_family_in_blocks(converted, for_cpu, name):
    """A row in the wrong place would make the error about 1."""
    folder, file = converted(name, "q8_0")
    found = for_cpu(file, "--context", 128).score(IDS, 100)
    assert np.median(models.relative_error(found, models.logits_of(folder, IDS), axis=1)) < 0.15


@pytest.mark.long
@pytest.mark.parametrize(("name", "kind"), [("llama2", "f16"), ("llama3", "bf16")])
def test_16_bit_files_keep_their_type(converted, for_each_target, name, kind):
    folder, file = converted(name, kind)
    artifact = for_each_target(file, "--context", 128)
    assert artifact.info()["dtype"] == kind
    check(artifact, folder, 70)


def dequantize(file, folder, destination):
    """A copy of the Llama in `folder`, with the numbers that llama.cpp's package reads."""
    gguf = llama_cpp.library()
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2), {}
    for name in models.read_tensors(folder):
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 32, 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        tensors[name] = torch.tensor(values)
    models.write_tensors(shutil.copytree(folder, destination), tensors)
    return destination, {tensor.tensor_type.name for tensor in stored.values()}


@pytest.fixture(scope="module")
def of_every_type(converted, tmp_path_factory):
    """A file with a matrix of each type, and its checkpoint."""
    folder, file = converted("llama", wide=True)
    parts = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_(gate|up)", "ffn_down"]
    places = [f"blk.{layer}.{part}.weight" for layer in (0, 1) for part in parts]
    flags = [
        word
        for place, kind in zip(places, TYPES, strict=False)
        for word in ("--tensor-type", f"{place}={kind}")
    ]
    output = tmp_path_factory.mktemp("types")
    file = llama_cpp.quantize(file, output / "model.gguf", "Q4_K_M", *flags)
    folder, types = dequantize(file, folder, output / "dequantized")
    assert types == {"F32", *TYPES}
    return file, folder


@pytest.mark.parametrize("cpu", ["avx2", "avx512+vnni", long("avx2+vnni"), long("avx512")])
def test_every_type_on_x86(of_every_type, for_cpu, cpu):
    file, folder = of_every_type
    artifact = for_cpu(file, "--context", 128, cpu=cpu)
    stored, exact = read_matrices(artifact.weights), models.read_tensors(folder)
    assert len(stored) == 16
    for name, matrix in stored.items():
        np.testing.assert_array_equal(matrix.values, exact[name], name)
    check(artifact, folder, 70, 12, with_int8_activations)


@pytest.mark.long
def test_every_type_on_the_h100(of_every_type, compiled):
    file, folder = of_every_type
    artifact = compiled(file, "--context", 128)
    for name, matrix in read_matrices(artifact.weights).items():
        # The scales and minima of superblocks are rounded to f16.
        exact = models.read_tensors(folder)[name].numpy()
        np.testing.assert_allclose(matrix.values, exact, rtol=0, atol=2**-9 * np.abs(exact).max())
    for length in (9, 70):
        check(artifact.simulated("--fast"), folder, length, 3)


@pytest.mark.long
@pytest.mark.parametrize("kind", TYPES[:-1])
def test_a_whole_file_of_each_type(converted, for_each_target, tmp_path, kind):
    """Its embedding and its head have the type too, and its matrices share kernels."""
    folder, file = converted("llama", wide=True)
    file = llama_cpp.quantize(file, tmp_path / "model.gguf", kind, "--pure")
    folder, types = dequantize(file, folder, tmp_path / "dequantized")
    assert types == {"F32", kind}
    artifact = for_each_target(file, "--context", 128).simulated("--fast")
    check(artifact, folder, 70, 3, Reference.of if artifact.simulator else with_int8_activations)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["Q4_K_M", "MXFP4_MOE"])
def test_quantized_experts_and_deltanet(converted, for_each_target, for_cpu, tmp_path, kind):
    file = llama_cpp.quantize(converted("qwen3_5_moe", wide=True)[1], tmp_path / "model.gguf", kind)
    floats = llama_cpp.quantize(file, tmp_path / "floats.gguf", "F32", "--allow-requantize")
    exact = for_cpu(floats, "--dtype", "f32", "--context", 128).score(IDS, 100)
    found = for_each_target(file, "--context", 128).simulated("--fast").score(IDS, 107)
    assert np.median(models.relative_error(found, exact, axis=1)) < 0.15


@pytest.mark.long
def test_deltanet_on_two_cards(converted, compiled):
    """A GGUF file has the value heads in another order than the checkpoint."""
    folder, file = converted("qwen3_5_moe", "bf16")
    check(compiled(file, "--gpus", 2, "--context", 64).simulated("--fast", "--gpus", 2), folder, 20)


@pytest.mark.long
def test_the_mtp_layer(own_model, for_cpu, tmp_path):
    folder = own_model(**QWEN3_5 | TOKENS)
    write_mtp_layer(folder)
    file = llama_cpp.convert(folder, tmp_path / "model.gguf", "--outtype", "f32")
    check_mtp(for_cpu(file, "--draft", "mtp", "--dtype", "f32", "--context", 128), folder)


def test_a_split_file(of_every_type, for_cpu, diecast, tmp_path):
    file, _ = of_every_type
    run(llama_cpp.program("gguf-split"), "--split-max-tensors", 8, file, tmp_path / "parts")
    parts = sorted(tmp_path.glob("parts-*.gguf"))
    assert len(parts) == 3
    flags = ("--context", 128, "--target", "cpu", "--stop-after", "import", "-o", "-")
    whole = run(diecast, "compile", file, *flags).stdout
    assert run(diecast, "compile", parts[1], *flags).stdout == whole
    parts[2].rename(renamed := tmp_path / "renamed.gguf")
    assert_refused(run(diecast, "compile", parts[0], *flags, status=1), parts[2], "all 3 parts")
    assert_refused(run(diecast, "compile", renamed, *flags, status=1), "is part 3 of 3")
    renamed.rename(parts[2])
    scores = [
        for_cpu(each, "--context", 128, cpu="avx2").score(IDS, 100) for each in (file, parts[0])
    ]
    np.testing.assert_array_equal(*scores)


@pytest.mark.long
def test_a_pretrained_model_tokenizes_and_chats_as_the_original(smollm2, for_cpu, tmp_path):
    file = llama_cpp.convert(smollm2, tmp_path / "model.gguf", "--outtype", "bf16", is_tiny=False)
    ours, original = (for_cpu(model, "--context", 256) for model in (file, smollm2))
    text = PERPLEXITY_TEXT.read_text()
    ids = run(
        llama_cpp.program("tokenize"),
        "-m",
        file,
        "-f",
        PERPLEXITY_TEXT,
        "--ids",
        "--no-escape",
        "--log-disable",
    ).stdout
    assert json.loads(ours.run("tokenize", "--", text).stdout) == json.loads(ids)
    flags = ("Name three colours.", 40, "--chat", "--temperature", 0)
    assert ours.generate(*flags)["text"] == original.generate(*flags)["text"]
