"""Each family on both targets, against transformers."""

import json
import re

import numpy as np
import pytest
import torch
import transformers

from e2e.interpreter import interpret
from support.marks import long
from tools.common.accuracy import check, fusions_of, without
from tools.common.families import FAMILIES
from tools.common.models import (
    TINY,
    Reference,
    draw_weights,
    random_ids,
    read_tensors,
    relative_error,
    write_tensors,
)
from tools.common.programs import join_ids, run

CONTEXT = ("--context", 256)
# Past every window, and decode then enters a new page.
LENGTH, DECODED = 189, 6


def cases(*always):
    return [
        pytest.param(name, marks=() if name in always else pytest.mark.long) for name in FAMILIES
    ]


@pytest.mark.parametrize(
    "name", cases("mistral", "falcon40b", "gemma2", "gpt2", "gpt_oss", "qwen3_5_moe", "gemma4")
)
def test_on_the_simulator(tiny_model, compiled, name):
    folder = tiny_model(**FAMILIES[name])
    check(compiled(folder, *CONTEXT), folder, LENGTH, DECODED)


@pytest.mark.parametrize(
    "name",
    cases(
        "qwen2",
        "falcon7b",
        "phi3",
        "gemma3",
        "olmo3",
        "ministral3",
        "granitemoe",
        "gpt_oss",
        "qwen3_5_moe",
        "gemma4_moe",
        "gemma4_small",
    ),
)
@pytest.mark.parametrize("dtype", ["f32", long("auto")])
def test_on_the_cpu(tiny_model, for_cpu, dtype, name):
    folder = tiny_model(**FAMILIES[name])
    reference = Reference.in_f32 if dtype == "f32" else Reference.of
    check(for_cpu(folder, "--dtype", dtype, *CONTEXT), folder, LENGTH, DECODED, reference)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["falcon7b", "phi3", "gemma2", "gpt2", "gpt_oss", "qwen3_5_moe", "gemma4_moe"]
)
def test_without_fusion(tiny_model, for_each_target, diecast, name):
    folder = tiny_model(**FAMILIES[name])
    # A mixture is held to its median row, which takes more than a few.
    check(for_each_target(folder, *CONTEXT, *without(fusions_of(diecast))), folder, LENGTH, 24)


@pytest.mark.long
@pytest.mark.parametrize(
    ("window", "length"), [(1, 70), (2, 64), (63, 125), (64, 125), (65, 125), (700, 2200)]
)
def test_windows(tiny_model, for_each_target, window, length):
    """The longest is split in decode, and its prompt takes several chunks."""
    folder = tiny_model(
        family="mistral", sliding_window=window, head_dim=32, max_position_embeddings=2304
    )
    check(for_each_target(folder), folder, length, decoded=50)


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["falcon40b", "phi3", "gemma3", "gpt2", "gpt_oss", "qwen3_5", "gemma4_small"]
)
def test_quantized(tiny_model, for_cpu, name):
    """int8 is about as coarse as bf16, and a view that is read wrongly leaves no likeness."""
    folder = tiny_model(**FAMILIES[name])
    ids = random_ids(80)
    found = for_cpu(folder, "--quant", "int8", *CONTEXT).score(ids, 75)
    reference = Reference.of(folder, ids)
    assert relative_error(found, reference.exact) < 4 * relative_error(
        reference.rough, reference.exact
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        *("mistral", "falcon7b", "phi3", "gemma2", "gemma3", "gpt2", "ministral3", "gpt_oss"),
        *("qwen3_5", "gemma4", "gemma4_small"),
    ],
)
def test_in_a_batch(tiny_model, for_each_target, name):
    folder = tiny_model(**FAMILIES[name])
    prompts = [random_ids(length) for length in (190, 3, 126, 250)]
    given = [word for prompt in prompts for word in ("--ids", join_ids(prompt))]
    flags = ("--max-tokens", 6, "--temperature", 0, "--ignore-eos", "--json")
    artifact = for_each_target(folder, "--batch", 3, *CONTEXT)
    lines = artifact.run("generate", *given, *flags).stdout.splitlines()
    for prompt, line in zip(prompts, lines, strict=True):
        new_ids = json.loads(line)["ids"]
        assert len(new_ids) == 6
        Reference.of(folder, prompt + new_ids).check_greedy(new_ids)


def test_pages_before_the_window_are_not_read(own_model, for_each_target):
    """Two pages hold NaNs, which even a weight of 0 would carry into the logits."""
    folder = own_model(family="mistral", sliding_window=41, num_hidden_layers=1)
    tensors = read_tensors(folder)
    tensors["model.embed_tokens.weight"][0] = torch.nan
    write_tensors(folder, tensors)
    rest = [1 + token for token in random_ids(72, TINY["vocab_size"] - 1)]
    new_ids = for_each_target(folder, *CONTEXT).greedy([0] * 128 + rest, 3)
    Reference.of(folder, [1] * 128 + rest + new_ids).check_greedy(new_ids)


def test_the_last_learned_position(tiny_model, for_each_target):
    """The step that is queued behind the last one stands past the end of the table."""
    folder = tiny_model(**FAMILIES["gpt2"])
    prompt = random_ids(253)
    artifact = for_each_target(folder, *CONTEXT)
    new_ids = artifact.greedy(prompt, 3)
    Reference.of(folder, prompt + new_ids).check_greedy(new_ids)
    ids = random_ids(256)
    Reference.of(folder, ids).check_logits(artifact.score(ids, 254), 254)


@pytest.mark.parametrize(
    ("settings", "kernels"),
    [
        ({}, 5),
        ({"family": "phi3"}, 5),
        ({"family": "qwen2"}, 5),
        ({"family": "qwen3"}, 6),
        (FAMILIES["mistral"], 5),
        (FAMILIES["gpt2"], 5),
        (FAMILIES["falcon7b"], 4),
        (FAMILIES["falcon40b"], 5),
        (FAMILIES["phi3"], 6),
        (FAMILIES["gemma2"], 7),
        (FAMILIES["gemma3"], 8),
    ],
    ids=lambda value: value.get("family", "llama") if isinstance(value, dict) else value,
)
def test_kernels_in_a_layer(tiny_model, diecast, settings, kernels):
    """Of a decode step, which also has an embedding and a head."""
    flags = ("-o", "-", "--context", 64, "--stop-after", "h100-narrow-operands")
    decode = run(diecast, "compile", tiny_model(**settings), *flags).stdout.split("func.func")[1]
    assert len(re.findall(r"= llm\.(map|fused_matmul|attention) ", decode)) == 2 * kernels + 2


@pytest.mark.parametrize(
    ("settings", "flags", "kernels"),
    [
        ({}, (), 5),
        ({}, ("--quant", "int4"), 5),
        ({}, ("--quant", "fp8"), 5),
        ({}, ("--dtype", "f16"), 7),
        (FAMILIES["gemma2"], (), 7),
        (FAMILIES["gpt2"], (), 7),
    ],
    ids=["bf16", "int4", "fp8", "f16", "gemma2", "gpt2"],
)
def test_kernels_in_a_layer_of_a_batch(tiny_model, diecast, settings, flags, kernels):
    """The step also has an embedding, the last norm and a head."""
    flags = ("-o", "-", "--context", 64, "--batch", 8, "--stop-after", "h100-fold-norms", *flags)
    text = run(diecast, "compile", tiny_model(**settings), *flags).stdout
    step = text.split("func.func @step8(")[1].split("func.func")[0]
    assert len(re.findall(r"= llm\.(map|fused_matmul|attention) ", step)) == 2 * kernels + 3


@pytest.mark.parametrize("order", ["language_model.model.", "model.language_model."])
def test_the_text_decoder_of_a_multimodal_gemma(tiny_model, diecast, tmp_path, order):
    text = json.loads((tiny_model(**FAMILIES["gemma3"]) / "config.json").read_text())
    text["dtype"] = "float32"
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 16, "patch_size": 8}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    model = draw_weights(transformers.Gemma3ForConditionalGeneration(config)).eval()
    model.save_pretrained(tmp_path)
    pattern = r"^(language_model\.model\.|model\.language_model\.)"
    write_tensors(
        tmp_path, {re.sub(pattern, order, n): t for n, t in read_tensors(tmp_path).items()}
    )

    result = run(diecast, "compile", tmp_path, "-o", "-", "--stop-after", "import")
    assert "cannot read images" in result.stderr
    weights = {
        name.replace("model.language_model.", "model."): tensor.numpy()
        for name, tensor in model.state_dict().items()
    }
    ids = random_ids(80)
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0].numpy()
    np.testing.assert_allclose(interpret(result.stdout, weights, ids), expected, atol=1e-3)


TINY_VISION = {"hidden_size": 16, "intermediate_size": 16}
QWEN_VISION = TINY_VISION | {"depth": 1, "num_heads": 1, "out_hidden_size": 128}
ONE_HEAD = TINY_VISION | {"num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 16}


@pytest.mark.parametrize(
    ("family", "name", "vision"),
    [
        ("mistral3", "ministral3", ONE_HEAD),
        ("qwen3_5", "qwen3_5", QWEN_VISION),
        long("qwen3_5_moe", "qwen3_5_moe", QWEN_VISION),
        ("gemma4", "gemma4_moe", ONE_HEAD | {"num_key_value_heads": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_text_decoder_of_a_multimodal_model(
    tiny_model, for_cpu, tmp_path, family, name, vision
):
    text = json.loads((tiny_model(**FAMILIES[name]) / "config.json").read_text())
    config = transformers.AutoConfig.for_model(
        family,
        text_config=text | {"dtype": "float32", "pad_token_id": 0},
        vision_config=dict(vision),
    )
    model = draw_weights(transformers.AutoModelForImageTextToText.from_config(config)).eval()
    model.save_pretrained(tmp_path)
    if family.startswith("qwen"):
        write_tensors(tmp_path, read_tensors(tmp_path) | {"mtp.fc.weight": torch.ones(4, 4)})
    ids = [20 + token for token in random_ids(80, 300)]
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits[0].numpy()
    found = for_cpu(tmp_path, "--dtype", "f32", *CONTEXT).score(ids, 77)
    assert relative_error(found, expected, axis=1).max() < 1e-4
