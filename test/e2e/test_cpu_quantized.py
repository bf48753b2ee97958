"""Quantized artifacts: their kernels, and the quality of their weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from support.marks import long
from tools.common.accuracy import GROUPS, VARIANTS, check, fusions_of, without
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.models import (
    Reference,
    has_experts,
    logits_of,
    random_ids,
    read_tensors,
    relative_error,
    write_tensors,
)
from tools.common.panels import read_matrices
from tools.common.programs import run

SMALL = ("--context", 128)
# No depth is whole groups, and each is more than one group of 128.
AWKWARD = VARIANTS["biases"] | {"hidden_size": 150, "intermediate_size": 301}
UP = "model.layers.1.mlp.up_proj.weight"


def in_groups(values, size):
    return torch.nn.functional.pad(values, (0, -values.shape[-1] % size)).unflatten(-1, (-1, size))


def round_to_int8(values, size):
    """Each group's largest magnitude becomes 127."""
    groups = in_groups(values, size)
    scales = (groups.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
    return ((groups / scales).round() * scales).flatten(-2)[..., : values.shape[-1]]


def round_to_q4_0(values, size=32):
    """The rule of llama.cpp's Q4_0: each group's extreme becomes -8, and the scale is an f16."""
    groups = in_groups(values, size)
    scales = groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8
    levels = (groups / scales + 0.5).nan_to_num().floor().clamp(max=7)
    return (levels * scales.half().float()).flatten(-2)[..., : values.shape[-1]]


def load_anew(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def with_int8_activations(folder, ids):
    """The rough logits have the rounding that the kernels may do: int8 inputs, a bf16 cache."""
    model = load_anew(folder)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) or name.endswith(".experts"):
            module.register_forward_pre_hook(
                lambda _, inputs: (round_to_int8(inputs[0], 128), *inputs[1:])
            )
        if name.endswith(("q_proj", "k_proj", "v_proj")):
            module.register_forward_hook(lambda _, __, output: output.bfloat16().float())
    with torch.no_grad():
        rough = model(torch.tensor([ids])).logits[0].double().numpy()
    return Reference(logits_of(folder, ids), rough, has_experts(model))


@pytest.fixture
def check_quantized(for_cpu, tmp_path):
    def compile_and_check(folder, quant, group, *flags, cpu="native", lengths=(70,)):
        artifact = for_cpu(folder, "--quant", quant, "--group-size", group, *flags, cpu=cpu)
        tensors = {name: tensor.float() for name, tensor in read_tensors(folder).items()}
        for name, matrix in read_matrices(artifact.weights).items():
            tensors[name] = torch.tensor(matrix.values).contiguous()
        dequantized = Path(shutil.copytree(folder, tmp_path / "dequantized"))
        write_tensors(dequantized, tensors)
        for length in lengths:
            check(artifact, dequantized, length, 12, with_int8_activations)

    return compile_and_check


@pytest.mark.parametrize(
    ("quant", "group"),
    [("int4", 32), ("int8", "channel"), long("int8", 32), long("int4", "channel")],
)
@pytest.mark.parametrize("cpu", ["avx2", "avx2+vnni", "avx512", "avx512+vnni"])
def test_instruction_sets(tiny_model, check_quantized, cpu, quant, group):
    check_quantized(tiny_model(**AWKWARD), quant, group, *SMALL, cpu=cpu, lengths=(3, 70))


@pytest.mark.parametrize(
    ("quant", "group"),
    [
        ("int8", 32),
        ("int4", 64),
        ("int8", 128),
        ("int4", "channel"),
        long("int8", 64),
        long("int4", 128),
    ],
)
def test_group_sizes(tiny_model, check_quantized, quant, group):
    check_quantized(tiny_model(**AWKWARD), quant, group, *SMALL)


@pytest.mark.parametrize(
    "name", [name if name in ("qwen3", "wide", "narrow") else long(name) for name in VARIANTS]
)
def test_variants(tiny_model, check_quantized, name):
    check_quantized(tiny_model(**VARIANTS[name]), "int4", 32, *SMALL)


@pytest.mark.parametrize("dtype", ["f32", long("f16")])
def test_other_cache_types(tiny_model, check_quantized, dtype):
    check_quantized(tiny_model(**GROUPS["group7"]), "int8", 32, *SMALL, "--dtype", dtype)


def test_long_sequences(tiny_model, check_quantized):
    folder = tiny_model(head_dim=32, max_position_embeddings=2304)
    check_quantized(folder, "int4", 32, lengths=(1, 505, 1100))


def test_fusions_off(tiny_model, check_quantized, diecast):
    check_quantized(tiny_model(**AWKWARD), "int4", 32, *SMALL, *without(fusions_of(diecast)))


@pytest.mark.parametrize("quant", ["int8", long("int4")])
def test_the_largest_sums_do_not_saturate(own_model, check_quantized, quant):
    """With no VNNI, products meet in 16 bits. Here weights and inputs are all at full scale."""
    folder = own_model(num_hidden_layers=1)
    tensors = read_tensors(folder)
    for name, tensor in tensors.items():
        tensors[name] = tensor.sign() * (1 if "norm" in name or "embed" in name else 0.125)
    write_tensors(folder, tensors)
    check_quantized(folder, quant, 128, *SMALL, cpu="avx2")


@pytest.fixture(scope="module")
def with_outliers(tiny_model, tmp_path_factory):
    """As in GPT-2, a few inputs of the head are huge, and meet columns that hardly vary. Some
    tokens lack one of the outliers. The layer adds nothing, so all the error is the head's."""
    source = tiny_model(hidden_size=280, num_hidden_layers=1)
    folder = Path(shutil.copytree(source, tmp_path_factory.mktemp("outliers") / "model"))
    tensors = {name: tensor.float() for name, tensor in read_tensors(folder).items()}
    for name in ("self_attn.o_proj", "mlp.down_proj"):
        tensors[f"model.layers.0.{name}.weight"].zero_()
    columns = [5, 270]
    tensors["model.embed_tokens.weight"][:, columns] = 0.25
    tensors["model.embed_tokens.weight"][::2, 5] = 0
    tensors["model.norm.weight"][columns] = 400
    tensors["lm_head.weight"][:, columns] = 0.2 + tensors["lm_head.weight"][:, columns] / 200
    write_tensors(folder, tensors)
    return folder


def centred(logits):
    return logits - logits.mean(-1, keepdims=True)


@pytest.mark.parametrize("cpu", ["avx2", "avx512+vnni", long("avx2+vnni"), long("avx512")])
def test_outliers_in_the_input_of_the_head(with_outliers, for_cpu, cpu):
    artifact = for_cpu(with_outliers, "--quant", "int8", *SMALL, "--batch", 3, cpu=cpu)
    ids = random_ids(20)
    found = artifact.score(ids, 14)
    assert (
        relative_error(centred(found), centred(logits_of(with_outliers, ids)), axis=1).max() < 0.03
    )
    np.testing.assert_array_equal(found, artifact.score(ids, 1))


@pytest.mark.parametrize(("quant", "group"), [("int8", 32), ("int4", 32), ("int4", "channel")])
def test_the_search_beats_the_maximum(tiny_model, for_cpu, quant, group):
    folder = tiny_model(**AWKWARD)
    stored = read_tensors(folder)
    artifact = for_cpu(folder, "--quant", quant, "--group-size", group, *SMALL)
    matrices = read_matrices(artifact.weights)
    assert matrices["lm_head.weight"].elements == "int8"
    for name in (name for name in stored if name.endswith("proj.weight")):
        exact, matrix = stored[name].float(), matrices[name]
        assert (matrix.elements, matrix.group_size or "channel") == (quant, group)
        rule = round_to_int8 if quant == "int8" else round_to_q4_0
        plain = rule(exact, matrix.group_size or exact.shape[1]).numpy()
        assert relative_error(matrix.values, exact.numpy()) < relative_error(plain, exact.numpy())


@pytest.mark.parametrize("tied", [False, True])
def test_weight_bytes_per_token(tiny_model, for_cpu, tied):
    folder = tiny_model(tie_word_embeddings=tied)
    stored = read_tensors(folder)
    layers = sum(tensor.numel() for name, tensor in stored.items() if "proj" in name)
    gains = sum(tensor.numel() for name, tensor in stored.items() if "norm" in name)
    vocabulary, hidden = stored["model.embed_tokens.weight"].shape
    expected = layers * 18 // 32 + vocabulary * hidden * 34 // 32 + 4 * gains
    found = for_cpu(folder, "--quant", "int4", "--group-size", 32, *SMALL).info()[
        "weight_bytes_per_token"
    ]
    # Of an untied embedding, a token reads one row.
    assert found == expected if tied else 0 < found - expected <= 2 * hidden


@pytest.mark.parametrize(
    ("name", "value", "quant", "message"),
    [
        (UP, "nan", "int4", f"tensor {UP} holds a NaN"),
        ("model.norm.weight", "nan", "int8", "tensor model.norm.weight holds a NaN"),
        ("model.embed_tokens.weight", "-inf", "int8", "embed_tokens.weight holds an infinity"),
        (UP, "inf", "none", f"tensor {UP} holds an infinity"),
        (UP, "1e9", "int4", "too large for int4; use --quant none"),
    ],
)
def test_weights_that_are_no_numbers(own_model, diecast, tmp_path, name, value, quant, message):
    folder = own_model()
    tensors = read_tensors(folder)
    tensors[name].view(-1)[77] = float(value)
    write_tensors(folder, tensors)
    flags = ("--target", "cpu", "--quant", quant, *SMALL)
    result = run(diecast, "compile", folder, "-o", tmp_path / "out", *flags, status=1)
    assert message in result.stderr
    assert not list(tmp_path.glob("out*"))


def test_activations_that_overflow_are_an_error(own_model, for_cpu):
    """Rounding to int8 must not turn an infinity or a NaN into a number."""
    folder = own_model()
    tensors = read_tensors(folder)
    tensors["model.layers.0.post_attention_layernorm.weight"] *= 1e30
    write_tensors(folder, tensors)
    artifact = for_cpu(folder, "--quant", "int8", *SMALL)
    for ids in ("1", "1,2,3,4,5,6,7,8,9"):
        result = artifact.run("generate", "--ids", ids, "--temperature", 0, status=1)
        assert "NaN" in result.stderr
        assert not result.stdout.strip()


WINDOW = 512


def perplexity_of(for_cpu, model, *flags):
    artifact = for_cpu(model, "--context", WINDOW, *flags)
    result = artifact.run("score", "--text", PERPLEXITY_TEXT, "--json")
    return json.loads(result.stdout)["perplexity"]


@pytest.mark.long
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_int8_raises_perplexity_by_at_most_one_percent(hub_model, for_cpu, name):
    plain = perplexity_of(for_cpu, hub_model(name))
    assert perplexity_of(for_cpu, hub_model(name), "--quant", "int8") <= 1.01 * plain


@pytest.mark.long
def test_int4_is_no_worse_than_q4_0(smollm2, for_cpu):
    """llama.cpp keeps this model's embedding, which is its head too, in 8 bits."""
    model = load_anew(smollm2)
    ids = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(smollm2).encode(PERPLEXITY_TEXT.read_text())
    )
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.dim() == 2:
                weight.copy_((round_to_int8 if "embed" in name else round_to_q4_0)(weight, 32))
        windows = [window[None] for window in ids.split(WINDOW) if len(window) > 1]
        losses = [model(window, labels=window).loss.item() for window in windows]
    peer = np.exp(np.average(losses, weights=[window.numel() - 1 for window in windows]))
    assert perplexity_of(for_cpu, smollm2, "--quant", "int4") <= peer
