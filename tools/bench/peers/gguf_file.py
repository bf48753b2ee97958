"""Writes a bf16 checkpoint of the benchmark as GGUF, a tensor at a time."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np


def read_tensors(path: Path) -> dict[str, Any]:
    """Maps the file, and gives each tensor's bits."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    entries = json.loads(data[8:start].tobytes())
    entries.pop("__metadata__", None)
    tensors = {}
    for name, entry in entries.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} in {path} is {entry['dtype']}, not BF16")
        first, last = (start + offset for offset in entry["data_offsets"])
        tensors[name] = data[first:last].view(np.uint16).reshape(entry["shape"])
    return tensors


def pair_neighbours(rows: Any, heads: int) -> Any:
    """Within a head, transformers rotates row i with row i + half, and llama.cpp 2i with 2i + 1."""
    by_head = np.arange(len(rows)).reshape(heads, -1)
    return rows[np.stack(np.hsplit(by_head, 2), axis=-1).ravel()]


def llama3_divisors(rope: dict[str, Any], head_size: int) -> Any:
    """What llama.cpp divides each frequency by."""
    frequencies = rope["rope_theta"] ** (-np.arange(0, head_size, 2) / head_size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    bounds = [rope["low_freq_factor"], rope["high_freq_factor"]]
    return (1 / np.interp(turns, bounds, [1 / rope["factor"], 1])).astype(np.float32)


def add_tokenizer(writer: Any, checkpoint: str) -> None:
    """Only the pretrained model has one, and it splits text as llama.cpp's "smollm" does."""
    path = Path(checkpoint, "tokenizer.json")
    if not path.exists():
        writer.add_tokenizer_model("none")
        return
    description = json.loads(path.read_text())
    ids = description["model"]["vocab"]
    special = {token["content"] for token in description["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if token in special else "NORMAL"] for token in tokens]
    )
    gguf.SpecialVocab(checkpoint, load_merges=True).add_to_gguf(writer)


def widen(bits: Any) -> Any:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def as_granite(writer: Any, config: dict[str, Any], tensors: dict[str, Any]) -> None:
    writer.add_expert_count(config["num_local_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    for layer in range(config["num_hidden_layers"]):
        stored, own = f"model.layers.{layer}.block_sparse_moe", f"blk.{layer}.ffn"
        halves = np.split(tensors.pop(f"{stored}.input_linear.weight"), 2, axis=1)
        tensors[f"{own}_gate_exps.weight"], tensors[f"{own}_up_exps.weight"] = halves
        tensors[f"{own}_gate_inp.weight"] = widen(tensors.pop(f"{stored}.router.layer.weight"))


def as_qwen3_5(writer: Any, config: dict[str, Any], tensors: dict[str, Any]) -> None:
    """For a model with as many value heads as key heads, which need no other order."""
    heads, size = (
        config["linear_num_value_heads"],
        len(tensors["model.layers.0.linear_attn.norm.weight"]),
    )
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(tensors["model.layers.0.linear_attn.conv1d.weight"].shape[-1])
    writer.add_ssm_state_size(size)
    writer.add_ssm_inner_size(heads * size)
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_group_count(heads)
    for name in list(tensors):
        block = f"blk.{name.split('.')[2]}"
        if name.endswith("conv1d.weight"):
            tensors[name] = widen(tensors[name][:, 0])
        elif name.endswith("A_log"):
            tensors[f"{block}.ssm_a"] = -np.exp(widen(tensors.pop(name)))
        elif name.endswith("dt_bias"):
            tensors[f"{block}.ssm_dt.bias"] = tensors.pop(name)
        elif name.endswith("post_attention_layernorm.weight"):
            tensors[f"{block}.post_attention_norm.weight"] = widen(tensors.pop(name)) + 1
        elif name.endswith("norm.weight") and "linear_attn" not in name:
            tensors[name] = widen(tensors[name]) + 1


def convert(checkpoint: str, output: str) -> None:
    config = json.loads(Path(checkpoint, "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    is_qwen = config["model_type"] == "qwen3_5_text"
    turned = config["head_dim"] // 4 if is_qwen else config["hidden_size"] // heads
    rope = config.get("rope_parameters") or {"rope_theta": config.get("rope_theta", 10000.0)}

    family = "qwen35" if is_qwen else config["model_type"]
    writer = gguf.GGUFWriter(output, family)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_dimension_count(turned)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    add_tokenizer(writer, checkpoint)

    stored = read_tensors(Path(checkpoint, "model.safetensors"))
    if family != "llama":
        (as_qwen3_5 if is_qwen else as_granite)(writer, config, stored)
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = {}
    for name, tensor in stored.items():
        own = name if name.startswith("blk.") else names.get_name(name, try_suffixes=[".weight"])
        # llama.cpp takes vectors only as f32.
        tensors[own] = widen(tensor) if tensor.ndim == 1 and tensor.itemsize == 2 else tensor
    if rope.get("rope_type") == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(rope, turned)

    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType["BF16" if tensor.itemsize == 2 else "F32"]
        writer.add_tensor_info(name, tensor.shape, tensor.dtype, tensor.nbytes, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tensors.items():
        rotated_heads = {"attn_q": heads, "attn_k": kv_heads}.get(name.split(".")[-2])
        writer.write_tensor_data(
            pair_neighbours(tensor, rotated_heads)
            if rotated_heads and not is_qwen
            else np.ascontiguousarray(tensor)
        )
    writer.close()
