"""The published sizes of well-known models, and a ladder of made-up ones, as configs."""

from typing import Any


def shape(
    layers: int,
    hidden: int,
    intermediate: int,
    heads: int,
    kv_heads: int,
    vocabulary: int,
    positions: int,
    **others: Any,
) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": positions,
        "dtype": "bfloat16",
    } | others


def llama3(factor: float) -> dict[str, Any]:
    return {
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": factor,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    }


TIED = {"tie_word_embeddings": True}
QWEN3 = {"model_type": "qwen3", "head_dim": 128, "rope_theta": 1e6}
QWEN3_5 = {"model_type": "qwen3_5_text", "head_dim": 256, "rope_theta": 1e7}
GEMMA4 = {
    "model_type": "gemma4_text",
    "sliding_window": 1024,
    "attention_k_eq_v": True,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
}
SHAPES = {
    "smollm2-135m": shape(30, 576, 1536, 9, 3, 49152, 8192, rope_theta=1e5, **TIED),
    "qwen3-0.6b": shape(28, 1024, 3072, 16, 8, 151936, 40960, **QWEN3, **TIED),
    "llama-3.2-1b": shape(16, 2048, 8192, 32, 8, 128256, 131072, **llama3(32.0), **TIED),
    "llama-2-7b": shape(32, 4096, 11008, 32, 32, 32000, 4096, dtype="float16"),
    "llama-3.1-8b": shape(32, 4096, 14336, 32, 8, 128256, 131072, **llama3(8.0)),
    "ladder-1b": shape(16, 2048, 8192, 32, 32, 32000, 2048),
    "ladder-4b": shape(24, 3072, 12288, 48, 48, 32000, 2048),
    "ladder-13b": shape(36, 4608, 18432, 72, 72, 32000, 2048),
    "ladder-42b": shape(54, 6912, 27648, 108, 108, 32000, 2048),
}

# The other families. A key that is left out has the family's default.
FULL_SIZES: dict[str, dict[str, Any]] = {
    "llama-3.3-70b": shape(80, 8192, 28672, 64, 8, 128256, 131072, **llama3(8.0)),
    "mistral-7b": {"model_type": "mistral"},
    "qwen2.5-7b": shape(28, 3584, 18944, 28, 4, 152064, 32768, model_type="qwen2"),
    "falcon-7b": {"model_type": "falcon"},
    "falcon-40b": {
        "model_type": "falcon",
        "new_decoder_architecture": True,
        "hidden_size": 8192,
        "num_hidden_layers": 60,
        "num_attention_heads": 128,
        "num_kv_heads": 8,
    },
    "phi-3-mini": {"model_type": "phi3", "sliding_window": 2047},
    "phi-4-mini": shape(32, 3072, 8192, 24, 8, 200064, 4096, model_type="phi3")
    | {"partial_rotary_factor": 0.75, "tie_word_embeddings": True},
    "gemma-2-9b": shape(42, 3584, 14336, 16, 8, 256000, 8192, model_type="gemma2"),
    "gemma-2-27b": shape(46, 4608, 36864, 32, 16, 256000, 8192, model_type="gemma2", head_dim=128),
    "gemma-3-1b": shape(26, 1152, 6912, 4, 1, 262144, 32768, model_type="gemma3_text")
    | {"sliding_window": 512},
    "gemma-3-12b": shape(48, 3840, 15360, 16, 8, 262208, 131072, model_type="gemma3_text")
    | {"sliding_window": 1024},
    "gpt2-xl": {"model_type": "gpt2", "n_embd": 1600, "n_layer": 48, "n_head": 25},
    "mixtral-8x7b": {"model_type": "mixtral", "max_position_embeddings": 32768},
    "granite-3.1-1b-a400m": shape(
        24, 1024, 512, 16, 8, 49155, 131072, model_type="granitemoe", **TIED
    )
    | {"num_local_experts": 32, "num_experts_per_tok": 8, "attention_multiplier": 1 / 64}
    | {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 6.0},
    "qwen3-30b-a3b": shape(48, 2048, 6144, 32, 4, 151936, 40960, **QWEN3)
    | {"model_type": "qwen3_moe", "norm_topk_prob": True},
    "gpt-oss-20b": {"model_type": "gpt_oss", "num_hidden_layers": 24, "num_local_experts": 32}
    | {"quantization_config": {"quant_method": "mxfp4"}},
    "qwen3.5-0.8b": shape(24, 1024, 3584, 8, 2, 248320, 262144, **QWEN3_5, **TIED)
    | {"linear_num_value_heads": 16},
    "qwen3.5-27b": shape(64, 5120, 17408, 24, 4, 248320, 262144, **QWEN3_5)
    | {"linear_num_value_heads": 48},
    "qwen3.5-35b-a3b": QWEN3_5 | {"model_type": "qwen3_5_moe_text"},
    "gemma-4-26b-a4b": shape(30, 2816, 2112, 16, 8, 262144, 262144, **GEMMA4)
    | {"num_global_key_value_heads": 2, "enable_moe_block": True}
    | {"num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704},
    "gemma-4-31b": shape(60, 5376, 21504, 32, 16, 262144, 262144, **GEMMA4)
    | {"num_global_key_value_heads": 4},
}
