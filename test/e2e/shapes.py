"""The published sizes of well-known models, and a ladder of made-up ones, as configs."""

from typing import Any


def shape(layers, hidden, intermediate, heads, kv_heads, vocabulary, positions, **others: Any):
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


def llama3(factor: float):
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
