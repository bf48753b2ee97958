"""A tiny model of each family, and the configs of full-size ones."""

from e2e.accuracy import LLAMA3_ROPE, sizes
from e2e.shapes import shape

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

FAMILIES = {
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
}

# The published sizes. A key that is left out has the family's default.
FULL_SIZES = {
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
}
