"""Keys that no tiny model of llama.cpp has, files that are refused, and files on a hub."""

import json
import os
import struct

import numpy as np
import pytest
import tokenizers

from compiler.hub.mock_hub import MODEL, MockHub
from support.checks import assert_refused
from tools.common.accuracy import sizes
from tools.common.gguf_files import Tensor, random_llama
from tools.common.programs import run

SHAPE = sizes(256, 256, 260, heads=2, kv_heads=2, head=128) | {"num_hidden_layers": 1}
VOCABULARY = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "qwen2",
    "tokenizer.ggml.tokens": [
        *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()),
        "<s>",
        "</s>",
        "<|im_end|>",
        "[PAD]",
    ],
    "tokenizer.ggml.token_type": [1] * 256 + [3, 3, 3, 5],
    "tokenizer.ggml.bos_token_id": 256,
    "tokenizer.ggml.eos_token_id": 257,
}
CPU = ("--target", "cpu", "--context", 32)


def fail_to_compile(diecast, file, folder):
    path = file.save(folder / "model.gguf")
    return run(diecast, "compile", path, *CPU, "-o", folder / "out", status=1)


@pytest.fixture
def file(tiny_model):
    folder = tiny_model(**SHAPE)
    return random_llama(folder, json.loads((folder / "config.json").read_text()))


def test_the_tokenizer_template_and_settings_come_from_the_file(file, for_cpu, diecast, tmp_path):
    file.keys |= VOCABULARY | {"tokenizer.ggml.add_bos_token": True, "general.sampling.temp": 0.5}
    file.keys["tokenizer.chat_template"] = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    # Its name says nothing, and the files beside it are another model's.
    (tmp_path / "generation_config.json").write_text('{"num_beams": 4}')
    path = file.save(tmp_path / "sha256-0123")
    artifact = for_cpu(path, "--context", 32)
    assert artifact.info()["eos_ids"] == [257, 258]
    assert json.loads(artifact.run("tokenize", "a<|im_end|>").stdout) == [256, 64, 258]
    assert artifact.generate("a", 1, "--chat")["prompt_tokens"] == 3
    draws = [
        artifact.generate([1], 12, "--seed", 1, *more)["ids"]
        for more in ((), ("--temperature", 0.5), ("--temperature", 0))
    ]
    assert draws[0] == draws[1] != draws[2]
    second = for_cpu(path, "--weights", artifact.weights, "--batch", 2, "--context", 32)
    np.testing.assert_array_equal(second.score([1, 2, 3], 2), artifact.score([1, 2, 3], 2))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"general.architecture": "mamba"}, "the architecture mamba, but the supported ones are"),
        ({"general.type": "adapter"}, "its general.type is adapter"),
        ({"general.alignment": 24}, "no power of two"),
        ({"llama.attention.clamp_kqv": 8.0}, "llama.attention.clamp_kqv is 8"),
        ({"llama.attention.causal": False}, "llama.attention.causal is false"),
        ({"llama.logit_scale": 2.0}, "llama.logit_scale is 2"),
        ({"llama.block_count": 2}, "lacks tensor"),
        ({"llama.block_count": "1"}, "llama.block_count"),
        (
            {"llama.feed_forward_length": 512},
            "blk.0.ffn_gate.weight is a Q5_K matrix of [256, 256]",
        ),
        ({"llama.rope.scaling.type": "cubic"}, "the supported kinds of RoPE"),
        (VOCABULARY | {"tokenizer.ggml.pre": "viking"}, "pre-tokenizer viking"),
        (VOCABULARY | {"tokenizer.ggml.model": "t5"}, "--tokenizer"),
    ],
)
def test_keys_that_are_refused(file, diecast, tmp_path, keys, words):
    file.keys |= keys
    result = fail_to_compile(diecast, file, tmp_path)
    assert "model.gguf" in result.stderr and words in result.stderr


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("output.weight", Tensor((260, 256), 10, bytes(260 * 84)), "the type Q2_K, but only F32"),
        ("output.weight", Tensor((260, 256), 77, b""), "the type number 77"),
        ("output.weight", Tensor((260, 48), 2, bytes(9000)), "are not whole blocks"),
        ("output.weight", Tensor((1 << 40, 1 << 40), 0, b""), "no possible shape"),
        ("output.weight", Tensor((260, 256), 8, b"\0\x7c" * 17 * 2080), "no finite f16"),
        (
            "blk.0.attn_sinks.weight",
            Tensor((2,), 0, bytes(8)),
            "no use for tensor blk.0.attn_sinks",
        ),
        ("rope_freqs.weight", Tensor((64,), 0, bytes(256)), "no short list of positive numbers"),
    ],
)
def test_tensors_that_are_refused(file, diecast, tmp_path, name, tensor, words):
    file.tensors[name] = tensor
    assert_refused(fail_to_compile(diecast, file, tmp_path), "model.gguf", words)
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda data: b"", "cut short"),
        (lambda data: data[:300], "ends inside its header"),
        (lambda data: data[:-1], "ends before tensor"),
        (lambda data: b"<html>" + data, "is not a GGUF file"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian"),
        (lambda data: b"GGUF\4\0\0\0" + data[8:], "has GGUF version 4"),
        (lambda data: data[:8] + struct.pack("<Q", 1 << 60) + data[16:], "which is the limit"),
        (lambda data: data[:24] + struct.pack("<Q", (1 << 64) - 1) + data[32:], "cut short"),
    ],
)
def test_damaged_files(file, diecast, tmp_path, edit, words):
    (path := tmp_path / "model.gguf").write_bytes(edit(file.to_bytes()))
    assert_refused(run(diecast, "compile", path, "-o", tmp_path / "out", status=1), path, words)


def test_options_that_would_change_its_numbers_are_refused(file, diecast, tmp_path):
    given = (diecast, "compile", file.save(tmp_path / "model.gguf"), "-o", tmp_path / "out")
    assert_refused(run(*given, "--quant", "int4", status=1), "quantized already")
    (tmp_path / "adapter_config.json").write_text("{}")
    assert_refused(run(*given, "--adapter", tmp_path, status=1), "--adapter cannot be merged")


def test_a_file_on_the_hub(file, diecast, tmp_path):
    hub = MockHub()
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.front.url, "PATH": os.environ["PATH"]}

    def check(name, status=0):
        return run(diecast, "check", name, *CPU, env=environment, status=status)

    parts = {}
    for number, names in enumerate(np.array_split(list(file.tensors), 2)):
        part = type(file)(
            file.keys | {"split.no": number, "split.count": 2},
            {name: file.tensors[name] for name in map(str, names)},
        )
        parts[f"Q6_K/m-Q6_K-0000{number + 1}-of-00002.gguf"] = part.to_bytes()
    others = dict.fromkeys(
        ["m-IQ4_K_M.gguf", "m-UD-Q4_K_M.gguf", "mmproj-F16.gguf", "m-BF16.gguf"], b"no"
    )
    try:
        hub.push({"m-Q4_K_M.gguf": file.to_bytes()} | parts | others)
        assert "m-Q4_K_M compiles" in check(f"{MODEL}:q4_k_m").stdout
        assert "m-Q6_K compiles" in check(f"{MODEL}:Q6_K").stdout
        assert_refused(check(f"{MODEL}:F16", 1), "no GGUF file of type F16; it has BF16, IQ4_K_M")
        assert_refused(check(MODEL, 1), f"{MODEL}:Q4_K_M")
    finally:
        hub.stop()
    assert "using the cached copy" in check(f"{MODEL}:Q6_K").stderr
    environment["HF_HUB_OFFLINE"] = "1"
    assert "compiles" in check(f"{MODEL}:Q4_K_M").stdout
    assert_refused(check(f"{MODEL}:BF16", 1), "HF_HUB_OFFLINE")
