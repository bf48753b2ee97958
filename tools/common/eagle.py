"""Tiny random EAGLE-3 heads in the layout of their authors, and what a head computes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.llama import modeling_llama as llama

from .models import Reference, draw_weights, load, read_tensors, write_tensors

# The keys of the model's config.json that a head repeats.
SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "head_dim", "vocab_size")


class Head(torch.nn.Module):  # type: ignore[misc]
    """Made of transformers' own Llama blocks."""

    def __init__(self, config: Any, has_embedding: bool) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        config._attn_implementation = "sdpa"
        if has_embedding:
            self.embed_tokens = torch.nn.Embedding(config.vocab_size, width)
        self.fc = torch.nn.Linear(3 * width, width, bias=False)
        self.midlayer = llama.LlamaDecoderLayer(config, 0)
        self.midlayer.hidden_norm = llama.LlamaRMSNorm(width, config.rms_norm_eps)
        for name in ("q_proj", "k_proj", "v_proj"):
            outputs = getattr(self.midlayer.self_attn, name).out_features
            setattr(self.midlayer.self_attn, name, torch.nn.Linear(2 * width, outputs, bias=False))
        self.norm = llama.LlamaRMSNorm(width, config.rms_norm_eps)
        self.lm_head = torch.nn.Linear(width, config.draft_vocab_size, bias=False)

    def forward(self, embeddings: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        layer = self.midlayer
        both = torch.cat([layer.input_layernorm(embeddings), layer.hidden_norm(features)], -1)[None]
        turns = llama.LlamaRotaryEmbedding(self.config)(both, torch.arange(len(features))[None])
        features = features + layer.self_attn(both, turns, None)[0][0]
        return features + layer.mlp(layer.post_attention_layernorm(features))


def write_head(folder: Path, model: Path, has_embedding: bool = False, **settings: Any) -> None:
    """Its vocabulary is the first ten ids of the model's, and every other id after those."""
    of_model = json.loads((model / "config.json").read_text())
    ids = torch.tensor([*range(10), *range(11, of_model["vocab_size"], 2)])
    own = {"num_hidden_layers": 1, "num_key_value_heads": 1, "draft_vocab_size": len(ids)}
    config = transformers.LlamaConfig(**({key: of_model[key] for key in SIZES} | own | settings))
    config.architectures = ["LlamaForCausalLMEagle3"]
    config.save_pretrained(folder)
    tensors = draw_weights(Head(config, has_embedding)).bfloat16().state_dict()
    is_kept = torch.isin(torch.arange(of_model["vocab_size"]), ids)
    write_tensors(folder, tensors | {"d2t": ids - torch.arange(len(ids)), "t2d": is_kept})


def head_ids(folder: Path) -> np.ndarray:
    offsets = read_tensors(folder)["d2t"].numpy()
    return offsets + np.arange(len(offsets))


@torch.no_grad()  # type: ignore[untyped-decorator]
def head_logits(
    folder: Path,
    model: Path,
    ids: Sequence[int],
    known: int,
    layers: Sequence[int],
    dtype: torch.dtype = torch.float32,
) -> np.ndarray:
    """A row for each id but the first. The model has run on the first `known` ids, and from there
    on the head takes its own features. `layers` are those whose inputs it takes."""
    tensors, target = read_tensors(folder), load(model, dtype)
    head = Head(transformers.LlamaConfig.from_pretrained(folder), "embed_tokens.weight" in tensors)
    head.to(dtype).load_state_dict(tensors, strict=False)
    table = getattr(head, "embed_tokens", target.get_input_embeddings()).weight
    embeddings = table[list(ids[1:])]
    known = min(known, len(embeddings))
    states = target(torch.tensor([ids[:known]]), output_hidden_states=True).hidden_states
    features = head.fc(torch.cat([states[layer][0] for layer in layers], -1))
    while len(outputs := head(embeddings[: len(features)], features)) < len(embeddings):
        features = torch.cat([features, outputs[-1:]])
    return head.lm_head(head.norm(outputs)).double().numpy()


def head_reference(
    folder: Path, model: Path, ids: Sequence[int], known: int, layers: Sequence[int]
) -> Reference:
    given = (folder, model, ids, known, layers)
    return Reference(head_logits(*given), head_logits(*given, torch.bfloat16))
