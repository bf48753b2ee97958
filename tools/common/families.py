"""A tiny model of each family."""

from typing import Any

from .accuracy import LLAMA3_ROPE, sizes

LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + pair / 8 for pair in range(36)],
    "long_factor": [4.0] * 36,
}
# Caps this low bend the scores and logits of a tiny model.
GEMMA2 = {
    "family": "gemma2",
    "sliding_window": 70,
    "query_pre_attn_scalar": 40,
    "attn_logit_softcapping": 3.0,
    "final_logit_softcapping": 5.0,
}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
FALCON_40B = {"family": "falcon", "new_decoder_architecture": True, "num_attention_heads": 8}
GRANITE = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.05,
    "logits_scaling": 2.0,
}
MINISTRAL3_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 900.0,
    "factor": 16.0,
    "original_max_position_embeddings": 32,
    "llama_4_scaling_beta": 0.3,
}
QWEN_EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
QWEN3_5 = {
    "family": "qwen3_5_text",
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 24,
}
GEMMA4 = {
    "family": "gemma4_text",
    "sliding_window": 70,
    "layer_types": ["sliding_attention", "full_attention"],
    "hidden_size_per_layer_input": 0,
    "global_head_dim": 128,
    "final_logit_softcapping": 5.0,
}

FAMILIES: dict[str, dict[str, Any]] = {
    "llama2": {"num_key_value_heads": 2, "dtype": "float16"},
    "llama3": {"rope_parameters": LLAMA3_ROPE},
    "mistral": {"family": "mistral", "sliding_window": 70, **sizes(96, 128, 320, 6, 2, head=80)},
    "qwen2": {
        "family": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 33,
        "max_window_layers": 1,
    },
    "falcon7b": {"family": "falcon", "hidden_size": 71 * 8, "num_attention_heads": 71},
    "falcon40b": FALCON_40B | {"num_kv_heads": 2, "bias": True},
    "phi3": {
        "family": "phi3",
        "sliding_window": 100,
        "original_max_position_embeddings": 256,
        "partial_rotary_factor": 0.75,
        "rope_parameters": LONGROPE,
        **sizes(192, 160, 320, heads=2, kv_heads=2, head=96),
    },
    "gemma2": GEMMA2 | {"head_dim": 256},
    "gemma3": {
        "family": "gemma3_text",
        "sliding_window": 64,
        "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 40,
        "rope_parameters": GEMMA3_ROPES,
    },
    "gpt2": {"family": "gpt2", "max_position_embeddings": 256},
    "granite": {"family": "granite", **GRANITE},
    "smollm3": {"family": "smollm3", "no_rope_layers": [1, 0]},
    "ministral3": {"family": "ministral3", "rope_parameters": MINISTRAL3_ROPE},
    "olmo3": {
        "family": "olmo3",
        "sliding_window": 70,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": GEMMA3_ROPES,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    },
    "mixtral": {"family": "mixtral", "num_local_experts": 4, "intermediate_size": 96},
    "granitemoe": {"family": "granitemoe", "num_local_experts": 8, "num_experts_per_tok": 4}
    | GRANITE
    | {"intermediate_size": 64},
    "qwen3_moe": {"family": "qwen3_moe", "mlp_only_layers": [1], **QWEN_EXPERTS},
    "gpt_oss": {
        "family": "gpt_oss",
        "sliding_window": 70,
        "num_local_experts": 6,
        "num_experts_per_tok": 2,
        "intermediate_size": 96,
    },
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": QWEN3_5
    | QWEN_EXPERTS
    | {"family": "qwen3_5_moe_text", "shared_expert_intermediate_size": 96},
    "gemma4": GEMMA4
    | {"attention_k_eq_v": True, "global_head_dim": 512, "num_global_key_value_heads": 1}
    | {"num_key_value_heads": 2},
    "gemma4_moe": GEMMA4
    | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 64},
    "gemma4_small": GEMMA4
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 320,
    },
}
# transformers saves these with one tensor for all experts, and the others with one for each.
STACKED = ("granitemoe", "gpt_oss", "gemma4_moe")
