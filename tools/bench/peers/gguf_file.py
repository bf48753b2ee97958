"""Writes a bf16 Llama checkpoint as GGUF, a tensor at a time."""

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


def convert(checkpoint: str, output: str) -> None:
    config = json.loads(Path(checkpoint, "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head_size = config["hidden_size"] // heads
    rope = config.get("rope_parameters") or {"rope_theta": config.get("rope_theta", 10000.0)}

    writer = gguf.GGUFWriter(output, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    add_tokenizer(writer, checkpoint)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = {}
    for name, bits in read_tensors(Path(checkpoint, "model.safetensors")).items():
        # llama.cpp takes norm weights only as f32.
        tensor = bits if bits.ndim == 2 else (bits.astype(np.uint32) << 16).view(np.float32)
        tensors[names.get_name(name, try_suffixes=[".weight"])] = tensor
    if rope.get("rope_type") == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(rope, head_size)

    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType["BF16" if tensor.ndim == 2 else "F32"]
        writer.add_tensor_info(name, tensor.shape, tensor.dtype, tensor.nbytes, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tensors.items():
        rotated_heads = {"attn_q": heads, "attn_k": kv_heads}.get(name.split(".")[-2])
        writer.write_tensor_data(
            pair_neighbours(tensor, rotated_heads) if rotated_heads else tensor
        )
    writer.close()
