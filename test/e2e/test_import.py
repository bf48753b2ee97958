"""Every spelling of a config or a checkpoint means what it means to transformers."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from e2e.interpreter import interpret, read_constant
from tools.common.families import (
    FALCON_40B,
    FAMILIES,
    GEMMA2,
    GEMMA3_ROPES,
    GEMMA4,
    LONGROPE,
    QWEN3_5,
    QWEN_EXPERTS,
    STACKED,
)
from tools.common.models import (
    edit_json,
    logits_of,
    random_ids,
    read_tensors,
    relative_error,
    write_tensors,
)
from tools.common.programs import run
from tools.common.shapes import SHAPES

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FULL_THEN_SLIDING = ["full_attention", "sliding_attention"]
SHORT = {"original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LONGROPE_32 = {key: value[:32] for key, value in LONGROPE.items()}
ROPES = {
    "absent": {},
    "null": {"rope_scaling": None, "rope_parameters": None, "rope_theta": 300},
    "empty": {"rope_scaling": {}, "rope_parameters": {"rope_theta": 300.0}},
    "inner_theta_wins": {"rope_theta": 5.0, "rope_parameters": {"rope_theta": 300.0}},
    "linear_type": {"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 2.5}},
    "linear_new": {"rope_parameters": {"rope_type": "linear", "factor": 2.5, "rope_theta": 300.0}},
    "rope_type_wins": {"rope_scaling": {"type": "dynamic", "rope_type": "linear", "factor": 3.0}},
    "llama3": {"rope_scaling": {"rope_type": "llama3", **LLAMA3, **SHORT}},
    "llama3_own_length": {"rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    "yarn": {"rope_scaling": YARN},
    "yarn_outer_length": {"rope_scaling": YARN, **SHORT},
    "yarn_no_factor": {"rope_scaling": YARN | {"factor": None}},
    "yarn_stated": {"rope_scaling": YARN | {"attention_factor": 0.9, "truncate": False}},
    "yarn_betas": {"rope_scaling": YARN | {"beta_fast": 8.0, "beta_slow": 2.0}},
    "longrope": {"rope_scaling": LONGROPE_32 | {"original_max_position_embeddings": 128}},
    "longrope_stated": {"rope_scaling": LONGROPE_32 | {"attention_factor": 0.9}},
    "yarn_mscale": {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}},
}


@pytest.fixture
def imported(diecast):
    def read(model, *flags):
        return run(diecast, "compile", model, "-o", "-", "--stop-after", "import", *flags)

    return read


@pytest.fixture
def check(imported):
    def compare(folder, length=40):
        module = imported(folder).stdout
        weights = {name: tensor.float().numpy() for name, tensor in read_tensors(folder).items()}
        ids = random_ids(length)
        assert relative_error(interpret(module, weights, ids), logits_of(folder, ids)) < 1e-4
        return module

    return compare


@pytest.mark.parametrize("name", ROPES)
def test_rope(own_model, check, name):
    folder = own_model()
    edit_json(folder / "config.json", drop=["rope_parameters"], **ROPES[name])
    check(folder)


@pytest.mark.parametrize("name", ["llama-3.1-8b", "llama-3.2-1b", "llama-2-7b", "smollm2-135m"])
def test_frequencies_to_the_last_place(imported, tmp_path, name):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES[name]))
    found = read_constant(imported(tmp_path, "--random-weights", 0).stdout)
    expected = LlamaRotaryEmbedding(transformers.AutoConfig.from_pretrained(tmp_path)).inv_freq
    # torch's own pow is off by one place at times, and not alike on all processors.
    np.testing.assert_array_max_ulp(found, np.tile(expected.numpy(), 2), maxulp=2)


def test_every_activation(own_model, check, diecast, tmp_path):
    folder = own_model()
    edit_json(folder / "config.json", hidden_act="?")
    refusal = run(diecast, "compile", folder, "-o", tmp_path / "out", status=1).stderr
    names = refusal.split("activations are ")[1].strip().split(", ")
    assert {"silu", "gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "relu2"} <= set(names)
    for name in names:
        copy = shutil.copytree(folder, tmp_path / name)
        edit_json(copy / "config.json", hidden_act=name)
        check(copy)


@pytest.mark.parametrize(
    "settings",
    [
        {"attention_bias": True},
        {"mlp_bias": True, "rms_norm_eps": 0.01},
        {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 24},
        {"family": "qwen3", "attention_bias": True, "mlp_bias": True},
        {"family": "qwen3", "use_sliding_window": True, "sliding_window": 4},
        {
            "family": "qwen3",
            "use_sliding_window": True,
            "sliding_window": 4,
            "max_window_layers": 0,
        },
        {"family": "mistral", "sliding_window": None, "attention_bias": True},
        {"family": "mistral", "sliding_window": 4, "layer_types": FULL_THEN_SLIDING},
        {"family": "falcon", "multi_query": False, "parallel_attn": False, "bias": True},
        {"family": "falcon", "num_kv_heads": 2, "ffn_hidden_size": 50, "activation": "relu"},
        FALCON_40B | {"num_kv_heads": 4, "num_ln_in_parallel_attn": 1, "multi_query": False},
        FALCON_40B | {"tie_word_embeddings": False},
        {"family": "phi3", "num_attention_heads": 4, "num_key_value_heads": 2},
        GEMMA2 | {"sliding_window": 4, "layer_types": FULL_THEN_SLIDING, "attention_bias": True},
        GEMMA2 | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
        {"family": "gemma3_text", "final_logit_softcapping": 2.0, "sliding_window": 4},
        {"family": "gpt2", "scale_attn_by_inverse_layer_idx": True, "n_inner": 50},
        {"family": "gpt2", "scale_attn_weights": False, "reorder_and_upcast_attn": True},
        {"family": "granite", "attention_bias": True, "mlp_bias": True},
        {
            "family": "smollm3",
            "no_rope_layer_interval": 2,
            "use_sliding_window": True,
            "sliding_window": 4,
        },
        {"family": "ministral3", "sliding_window": 4},
        {"family": "olmo3", "attention_bias": True, "num_hidden_layers": 4, "sliding_window": 4},
        {"family": "mixtral", "sliding_window": 4, "num_experts_per_tok": 1},
        {"family": "qwen3_moe", "norm_topk_prob": True, "decoder_sparse_step": 2} | QWEN_EXPERTS,
        QWEN3_5 | {"linear_conv_kernel_dim": 2, "attention_bias": True, "hidden_act": "gelu"},
        GEMMA4 | {"layer_types": ["sliding_attention"] * 2, "sliding_window": 4},
    ],
    ids=str,
)
def test_settings(tiny_model, check, settings):
    check(tiny_model(**settings))


@pytest.mark.parametrize(
    ("family", "heads", "kv_heads", "head_size"), [("llama", 4, 4, 32), ("qwen3", 64, 32, 128)]
)
def test_absent_keys_mean_what_the_family_says(
    own_model, check, family, heads, kv_heads, head_size
):
    folder = own_model(
        family=family,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        head_dim=head_size,
        num_hidden_layers=1,
    )
    config = json.loads((folder / "config.json").read_text())
    kept = ["model_type", "hidden_size", "intermediate_size", "vocab_size", "num_hidden_layers"]
    edit_json(folder / "config.json", drop=set(config) - {*kept, "num_attention_heads"})
    check(folder)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in STACKED])
def test_families(tiny_model, check, name):
    check(tiny_model(**FAMILIES[name]), length=110)


@pytest.mark.parametrize(
    "family",
    [
        *("llama", "mistral", "qwen2", "qwen3", "falcon", "phi3", "gemma2", "gemma3", "gpt2"),
        *(
            "granite",
            "granitemoe",
            "smollm3",
            "olmo3",
            "ministral3",
            "mixtral",
            "qwen3_moe",
            "gpt_oss",
        ),
        *("qwen3_5", "qwen3_5_moe", "gemma4"),
    ],
)
def test_a_bare_config_means_the_defaults_of_transformers(imported, tmp_path, family):
    def module_of(config):
        (tmp_path / "config.json").write_text(config)
        result = imported(tmp_path, "--random-weights", 0)
        return result.stdout, re.search(r"context \d+", result.stderr)[0]

    spelled_out = transformers.AutoConfig.for_model(family).to_json_string(use_diff=False)
    assert module_of(json.dumps({"model_type": family})) == module_of(spelled_out)


def test_older_spellings(own_model, check):
    folder = own_model(**FAMILIES["gemma3"])
    older = {"rope_theta": 900.0, "rope_local_base_freq": 50.0, "sliding_window_pattern": 2}
    older["rope_scaling"] = {
        key: GEMMA3_ROPES["full_attention"][key] for key in ("rope_type", "factor")
    }
    edit_json(folder / "config.json", drop=["rope_parameters", "layer_types"], **older)
    check(folder, length=80)


def test_the_published_spelling_of_gemma_4s_global_heads(own_model, check):
    folder = own_model(**FAMILIES["gemma4"])
    published = {"global_head_dim": 512, "num_global_key_value_heads": 1}
    edit_json(folder / "config.json", drop=["per_layer_config"], **published)
    check(folder)


def test_longrope_caps_the_context(own_model, check, imported, diecast):
    folder = own_model(**FAMILIES["phi3"])
    older = {"type": "su", "original_max_position_embeddings": 256}
    older |= {key: LONGROPE[key] for key in ("short_factor", "long_factor")}
    edit_json(
        folder / "config.json", ["rope_parameters"], rope_scaling=older, partial_rotary_factor=0.75
    )
    check(folder, length=256)
    assert "the context is capped at 256" in imported(folder).stderr
    refusal = run(diecast, "compile", folder, "-o", folder / "out", "--context", 257, status=1)
    assert re.search("more than the 256 positions.*longrope", refusal.stderr)


def test_a_window_that_is_switched_off(own_model, check):
    folder = own_model(family="qwen3")
    off = {"use_sliding_window": False, "sliding_window": 4, "max_window_layers": 0}
    edit_json(folder / "config.json", drop=["layer_types"], **off)
    check(folder)


@pytest.mark.parametrize("stored", ["embedding", "head", "equal", "different"])
def test_tied_tables(own_model, check, stored):
    folder = own_model(tie_word_embeddings=True)
    tensors = read_tensors(folder)
    if stored != "embedding":
        tensors[HEAD] = tensors[EMBEDDING].float()
    if stored == "head":
        del tensors[EMBEDDING]
    if stored == "different":
        tensors[HEAD][-1, -1] += 1
    write_tensors(folder, tensors)
    tables = re.findall(r'llm.weight "(\S+)" as \w+ : tensor<320x', check(folder))
    assert len(tables) == (2 if stored == "different" else 1)


@pytest.mark.parametrize(
    ("stored", "flag", "chosen"),
    [
        ("bfloat16", "auto", "bf16"),
        ("float16", "auto", "f16"),
        ("float32", "auto", "bf16"),
        ("float32", "f16", "f16"),
        ("float16", "bf16", "bf16"),
    ],
)
def test_the_checkpoint_sets_the_type(own_model, imported, stored, flag, chosen):
    folder = own_model(dtype=stored)
    edit_json(folder / "config.json", dtype="float16" if stored != "float16" else "float32")
    result = imported(folder, "--dtype", flag)
    assert set(re.findall(r"llm.weight [^:]+ : tensor<\d+x\d+x(\w+)>", result.stdout)) == {chosen}
    converted = stored == "float32" or flag != "auto"
    assert (f"become {chosen}" in result.stderr) == converted


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("{", '{"a": NaN, "b": [-Infinity], "c": "NaN\\"[",', 1).encode(),
        lambda text: text.replace("{", '{"_name_or_path": "C:/José",', 1).encode("cp1252"),
        lambda text: text.replace(": 128,", ": 128.0,").encode(),
    ],
    ids=["bom_crlf", "utf16", "python", "cp1252", "floats"],
)
def test_json_however_it_was_saved(own_model, imported, save):
    folder = own_model()
    expected = imported(folder).stdout
    for path in folder.glob("*.json"):
        path.write_bytes(save(path.read_text()))
    assert imported(folder).stdout == expected


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_shards_links_prefixes_and_buffers(tiny_model, compiled, tmp_path, prefix):
    """However the same weights are stored, they are packed into the same bytes."""
    plain = tiny_model()
    tensors = {re.sub("^model.", prefix, name): t for name, t in read_tensors(plain).items()}
    tensors[f"{prefix}layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(32)
    tensors[f"{prefix}layers.0.attn.bias"] = torch.ones(3, 3, dtype=torch.bool)
    tensors[f"{prefix}norm.weight"] = tensors[f"{prefix}norm.weight"].float()
    folder = tmp_path / "mes modèles (1)"
    folder.mkdir()
    (folder / "config.json").symlink_to(plain / "config.json")
    shard_of = {name: f"part {index % 3}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        # What the index does not place in a shard is not there, whatever its name.
        decoys = {name: torch.zeros(1) for name in [*tensors, "stray"]}
        own = {name: tensors[name] for name in tensors if shard_of[name] == shard}
        save_file(decoys | own, tmp_path / shard)
        (folder / shard).symlink_to(f"../{shard}")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "consolidated.safetensors").write_text("not listed, so never read")

    def data(model):
        content = compiled(model, "--context", 128).weights.read_bytes()
        return content[8 + int.from_bytes(content[:8], "little") :]

    assert data(folder) == data(plain)


@pytest.mark.parametrize(
    ("changes", "flags", "context"),
    [
        ({}, [], 512),
        ({"max_position_embeddings": 9000}, [], 4096),
        ({"max_position_embeddings": 9000}, ["--context", "09000"], 9000),
        ({"rope_scaling": YARN | {"factor": 8.0}}, [], 1024),
    ],
)
def test_the_context_is_printed(own_model, imported, changes, flags, context):
    folder = own_model()
    edit_json(folder / "config.json", **changes)
    assert re.search(rf"context {context}\b", imported(folder, *flags).stderr)
