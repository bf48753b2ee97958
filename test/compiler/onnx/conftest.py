"""Exports of tiny models, each made once in a run. Do not change their files."""

import re
from functools import cache
from pathlib import Path

import pytest

from tools.common.programs import run

SIZES = {"hidden_size": 64, "num_attention_heads": 4, "max_position_embeddings": 128}
GROUPED = SIZES | {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
FALCON_40B = SIZES | {"family": "falcon", "new_decoder_architecture": True}
FALCON_40B |= {"num_attention_heads": 8, "num_kv_heads": 2}
MODELS = {
    "llama": GROUPED,
    "tied": GROUPED | {"tie_word_embeddings": True, "intermediate_size": 128},
    "mistral": GROUPED | {"family": "mistral", "sliding_window": 21},
    "qwen2": GROUPED | {"family": "qwen2"},
    "qwen3": GROUPED | {"family": "qwen3"},
    "phi3": GROUPED
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    | {"family": "phi3", "partial_rotary_factor": 0.5, "original_max_position_embeddings": 128},
    "gemma2": GROUPED
    | {"family": "gemma2", "sliding_window": 21, "query_pre_attn_scalar": 20}
    | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
    "falcon": SIZES | {"family": "falcon"},
    "falcon40b": FALCON_40B,
    "falcon11b": FALCON_40B | {"num_ln_in_parallel_attn": 1, "num_kv_heads": 4, "bias": True},
    "falcon_one_group": FALCON_40B | {"num_kv_heads": 1},
    "falcon_no_groups": FALCON_40B | {"num_kv_heads": 8},
    "falcon_in_series": SIZES
    | {"family": "falcon", "multi_query": False, "parallel_attn": False, "bias": True},
    "gpt2": SIZES | {"family": "gpt2"},
    # Diecast has no description of these families.
    "neox": SIZES | {"family": "gpt_neox", "intermediate_size": 96, "head_dim": 16},
    "gptj": SIZES | {"family": "gptj", "rotary_dim": 8},
    "opt": SIZES | {"family": "opt", "ffn_dim": 96, "word_embed_proj_dim": 64},
    "olmo2": GROUPED | {"family": "olmo2"},
}


@pytest.fixture(scope="session")
def source(tiny_model):
    """source(name) is the Hugging Face folder of one of MODELS."""
    return lambda name: tiny_model(tokenizer=True, dtype="float32", **MODELS[name])


@pytest.fixture(scope="session")
def exported(source, tmp_path_factory):
    """exported(name, **options) is the file that torch.onnx writes."""
    from compiler.onnx.producers import torch_export

    @cache
    def make(name: str, **options) -> Path:
        return torch_export(source(name), tmp_path_factory.mktemp(name) / "model.onnx", **options)

    return make


@pytest.fixture(scope="session")
def matches_runtime(for_cpu):
    """Holds a model to ONNX Runtime's logits, and gives those."""
    from compiler.onnx import oracle

    def check(path: Path):
        exact = oracle.runtime_logits(path)
        oracle.check_exactly(for_cpu(path, "--dtype", "f32", "--context", 128), exact)
        return exact

    return check


@pytest.fixture(scope="session")
def launches(diecast):
    """launches(model, *options) names the kernels that each entry runs on the H100, in order."""

    @cache
    def list_launches(model: Path, *options: str) -> list[str]:
        flags = ("--context", 128, "--stop-after", "plan-memory", "-o", "-")
        plan = run(diecast, "compile", model, *flags, *options).stdout
        names = re.findall(r"plan\.(?:entry|launch) @(\w+)", plan)
        assert len(names) > 20
        return names

    return list_launches


@pytest.fixture
def refusal(diecast, tmp_path):
    """refusal(model, *flags) is the one message of a compilation that fails."""

    def attempt(model, *flags):
        output = tmp_path / "refused"
        result = run(diecast, "compile", model, "-o", output, *flags, status=1)
        assert not list(tmp_path.glob("refused*"))
        assert result.stderr.count("error:") == 1
        return result.stderr.split("error:")[1]

    return attempt
