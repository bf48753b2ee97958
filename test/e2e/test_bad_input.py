"""Bad input gets one message that names it, status 1, and leaves no file."""

import json
import os
from pathlib import Path

import pytest
import torch

from tools.common.models import edit_json, read_tensors, write_tensors
from tools.common.programs import run

LAYER = Path(__file__).parent / "Inputs" / "custom-layer.mlir"
UP = "model.layers.1.mlp.up_proj.weight"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def refused(diecast, tmp_path):
    def attempt(model, *flags, status=1):
        folder = tmp_path / "output"
        folder.mkdir(exist_ok=True)
        result = run(diecast, "compile", model, "-o", folder / "out", *flags, status=status)
        assert not result.stdout
        assert not list(folder.iterdir())
        assert result.stderr.count("error:") == 1
        return result.stderr.split("error:")[1]

    return attempt


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, 'model_type is "mamba", but the supported families are'),
        ({"model_type": None}, "model_type is null"),
        ({"model_type": "bert"}, "an encoder"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "only decoders"),
        ({"num_local_experts": 8}, "this family has no experts"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "only a ForCausalLM"),
        ({"is_causal": False}, "is_causal is false"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"per_layer_config": {"0": {"head_dim": 8}}}, "per_layer_config"),
        ({"sliding_window": 16}, "sliding_window is 16"),
        ({"attention_chunk_size": 16}, "attention_chunk_size is 16"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention layers"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear_attention layers"),
        ({"layer_types": ["full_attention"]}, "there are 2 layers"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window is 0"),
        ({"model_type": "gemma2", "sliding_window": None}, "need a window"),
        ({"model_type": "gemma2", "final_logit_softcapping": 0}, "above 0"),
        ({"model_type": "gemma2", "use_bidirectional_attention": True}, "an encoder"),
        ({"model_type": "gemma3_text", "attn_logit_softcapping": 50}, "does not apply it"),
        ({"model_type": "gemma3_text"}, "under full_attention or sliding_attention"),
        ({"model_type": "gemma3_text", "rope_scaling": {"type": "linear"}}, "call it rope_type"),
        ({"model_type": "phi3", "partial_rotary_factor": 0.3}, "an even number"),
        (
            {"model_type": "phi3", "sliding_window": 9, "layer_types": ["full_attention"] * 2},
            "every layer the window",
        ),
        ({"model_type": "falcon", "alibi": True}, "ALiBi is not supported"),
        ({"model_type": "falcon", "num_attention_heads": 3}, "3 heads do not divide"),
        ({"model_type": "falcon", "multi_query": False, "num_kv_heads": 1}, "has groups"),
        ({"model_type": "falcon", "num_ln_in_parallel_attn": 2}, "has two norms"),
        (
            {"model_type": "falcon", "new_decoder_architecture": True, "parallel_attn": False},
            "parallel_attn is false",
        ),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention is true"),
        ({"model_type": "phi3"}, "lacks tensor model.layers.0.self_attn.qkv_proj.weight;"),
        ({"hidden_act": "xielu"}, 'hidden_act is "xielu"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rope_scaling.type is "dynamic"'),
        ({"rope_parameters": {"rope_type": "longrope"}}, "a list of 32 numbers"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is absent"),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling.rope_type is absent"),
        ({"rope_scaling": "linear"}, "must be an object"),
        ({"rope_parameters": {"full_attention": {}}}, "per layer type"),
        ({"rope_parameters": {"rope_theta": 0}}, "rope_theta is 0"),
        (
            {"rope_parameters": {"rope_theta": 5}, "rope_scaling": {"type": "linear", "factor": 2}},
            "another rope_theta",
        ),
        ({"partial_rotary_factor": 0.4}, "partial_rotary_factor is 0.4,"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ({"rms_norm_eps": float("inf")}, "rms_norm_eps"),
        ({"hidden_size": "128"}, 'hidden_size is "128"'),
        ({"hidden_size": 0}, "hidden_size is 0"),
        ({"hidden_size": 32769}, "from 1 to 32768"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"num_attention_heads": 12, "num_key_value_heads": 5}, "12 query heads do not divide"),
        ({"head_dim": 20}, "heads of size 20"),
        ({"head_dim": 264}, "heads of size 264"),
        ({"tie_word_embeddings": "false"}, "true or false"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"intermediate_size": 190}, "has shape [192, 128], but the model needs [190, 128]"),
        ({"num_hidden_layers": 3}, "lacks tensor model.layers.2."),
        ({"num_hidden_layers": 1}, "no use for tensor model.layers.1."),
        ({"attention_bias": True}, "lacks tensor model.layers.0.self_attn.q_proj.bias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_config(own_model, refused, changes, message):
    folder = own_model()
    edit_json(folder / "config.json", **changes)
    assert message in refused(folder)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", lambda _: b"", "is empty"),
        ("config.json", lambda data: data[:-20], "not valid JSON"),
        ("config.json", lambda _: b"[]", "JSON object"),
        ("config.json", lambda _: b"[" * 100_000, "nests deeper"),
        ("config.json", lambda _: LFS_POINTER, "git lfs pull"),
        ("generation_config.json", lambda _: b'{"do_sample": true, "top_p": 9}', "top_p is 9"),
        ("model.safetensors", lambda _: b"", "cut short"),
        ("model.safetensors", lambda data: data[:100], "cut short"),
        ("model.safetensors", lambda data: data[:-1], "cut short"),
        ("model.safetensors", lambda data: data + b"12", "2 bytes follow"),
        ("model.safetensors", lambda data: data.replace(b"[320,", b"[321,", 1), "disagree"),
        ("model.safetensors", lambda _: LFS_POINTER, "git lfs pull"),
        ("model.safetensors", lambda _: b"<!DOCTYPE html>", "a web page"),
        ("model.safetensors", lambda _: b"GGUF\3" + bytes(99), "GGUF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_file(own_model, refused, name, change, message):
    path = own_model() / name
    path.write_bytes(change(path.read_bytes()))
    said = refused(path.parent)
    assert message in said
    assert str(path) in said


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", "--random-weights"),
        ("pytorch_model.bin", "save_pretrained"),
        ("model-q4.gguf", "GGUF"),
        ("model.onnx", "ONNX"),
        ("adapter_config.json", "LoRA"),
        ("model-00001-of-00002.safetensors", "index"),
    ],
)
def test_other_files_in_place_of_the_weights(own_model, refused, name, message):
    folder = own_model()
    (folder / "model.safetensors").rename(folder / name)
    assert message in refused(folder)


def test_a_dangling_link_and_a_pipe(own_model, refused):
    weights = own_model() / "model.safetensors"
    weights.unlink()
    weights.symlink_to("gone")
    assert "link to a file that is gone" in refused(weights.parent)
    weights.unlink()
    os.mkfifo(weights)
    assert "not a regular file" in refused(weights.parent)


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("two.safetensors", "two.safetensors is missing"),
        ("one.safetensors", "lacks tensor extra"),
        ("../one.safetensors", "in the model's folder"),
    ],
)
def test_index(own_model, refused, shard, message):
    folder = own_model()
    places = dict.fromkeys(read_tensors(folder), "one.safetensors") | {"extra": shard}
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert message in refused(folder)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("lm_head.weight", None, "lacks tensor lm_head.weight"),
        ("lm_head.bias", torch.zeros(320), "no use for tensor lm_head.bias"),
        ("model.layers.0.self_attn.q_proj.bias", torch.zeros(128), "no use for tensor"),
        ("norm.weight", torch.zeros(128), "name one weight"),
        (UP, torch.zeros(192, 128, dtype=torch.int8), f"{UP} has type I8"),
        (UP, torch.full((192, 128), 1e5), f"{UP} holds a number too large for f16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tensor(own_model, refused, name, tensor, message):
    folder = own_model()
    tensors = read_tensors(folder) | {name: tensor}
    write_tensors(folder, {key: value for key, value in tensors.items() if value is not None})
    assert message in refused(folder, "--dtype", "f16", "--context", 64)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--batch 1025", 2, "--batch"),
        ("--cpu avx2", 1, "--cpu avx2 is for --target cpu"),
        ("--quant fp8 --group-size 32", 1, "--quant fp8 takes --group-size channel or 128"),
        ("--target cpu --quant fp8", 1, "--quant fp8 is for --target h100"),
        ("--target cpu --group-size 64", 1, "add --quant"),
        ("--target cpu --sms 100", 1, "--sms is for --target h100"),
        ("--target cpu --emit ptx", 1, "--emit ptx is for --target h100"),
        ("--dtype f32", 1, "--dtype f32 is not supported"),
        ("--context 513", 1, "--context 513 is more than the 512"),
        ("--revision main", 1, "is a local path"),
        ("--tokenizer /nowhere", 1, "--tokenizer /nowhere"),
        ("--batch 0", 2, "--batch"),
        ("--context 4x", 2, "--context"),
        ("--random-weights -1", 2, "--random-weights"),
        ("--target tpu", 2, "--target"),
        ("--quant int3", 2, "--quant"),
        ("--quant int4 --group-size 48", 2, "channel"),
        ("--target cpu --cpu neon", 2, "avx512[+vnni][+bf16]"),
        ("--target cpu --cpu avx512+amx", 2, "avx512[+vnni][+bf16]"),
        ("--target cpu --cpu native+vnni", 2, "avx512[+vnni][+bf16]"),
        ("--target cpu --cpu avx2+bf16", 2, "+bf16 needs avx512"),
        ("--disable-fusion everything", 2, "epilogue"),
        ("--stop-after lunch", 2, "import"),
        ("--stop-after import --emit ptx", 2, "--stop-after"),
    ],
)
def test_option(tiny_model, refused, flags, status, message):
    assert message in refused(tiny_model(), *flags.split(), status=status)


def test_no_model(refused, tiny_model, tmp_path):
    assert "no file or folder" in refused(tmp_path / "nothing")
    assert "has no config.json" in refused(tmp_path)
    assert "give its folder" in refused(tiny_model() / "model.safetensors")
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    assert "cut short" in refused(tmp_path / "model.gguf")
    assert "GGUF" in refused(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold one function"),
        ("func.func @f() {\n  return\n}", "must hold one function"),
        ("\nnonsense", "layer.mlir:2:1"),
        (LAYER.read_text().replace("to !byHead", "to !heads"), "layer.mlir:"),
    ],
    ids=["empty", "signature", "syntax", "types"],
)
def test_mlir(refused, tmp_path, text, message):
    (tmp_path / "layer.mlir").write_text(text)
    assert message in refused(tmp_path / "layer.mlir", "--random-weights", 0)
