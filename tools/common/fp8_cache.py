"""What an artifact with an fp8 KV cache is held to: transformers, with the same rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers

from .dequantized import round_to_e4m3, round_to_scaled_e4m3
from .models import Reference, logits_of, read_tensors

# Takes [batch, heads, tokens, size], the layer, and "k" or "v".
Rounding = Callable[[torch.Tensor, int, str], torch.Tensor]


def by_position(states: torch.Tensor, _layer: int, _side: str) -> torch.Tensor:
    """With a scale for each position and head."""
    return round_to_e4m3(states)


def by_checkpoint(folder: Path) -> Rounding:
    """With the checkpoint's scale wherever it takes a head's largest magnitude to 1 to 448."""
    tensors = read_tensors(folder)

    def rounding(states: torch.Tensor, layer: int, side: str) -> torch.Tensor:
        names = ("{0}_scale", "{0}_proj.{0}_scale", "kv_scale", "{0}_proj.output_scale")
        keys = (f"model.layers.{layer}.self_attn.{name.format(side)}" for name in names)
        scales = next(tensors[key] for key in keys if key in tensors).float().reshape(-1, 1, 1)
        largest = (states / scales).abs().amax(-1, keepdim=True)
        rounded = round_to_scaled_e4m3(states, scales)
        return torch.where((largest >= 1) & (largest <= 448), rounded, round_to_e4m3(states))

    return rounding


@contextmanager
def rounding_the_cache(rounding: Rounding = by_position) -> Iterator[None]:
    """Keys and values are rounded on their way into any cache."""
    append = transformers.Cache.update

    def update(cache: Any, keys: Any, values: Any, layer: int, *rest: Any, **options: Any) -> Any:
        rounded = rounding(keys, layer, "k"), rounding(values, layer, "v")
        return append(cache, *rounded, layer, *rest, **options)

    with patch.object(transformers.Cache, "update", autospec=True, side_effect=update) as called:
        yield
    assert called.call_count, "the model has used no cache"


def with_e4m3_cache(
    folder: Path, ids: Sequence[int], rounding: Rounding = by_position
) -> Reference:
    """The rough logits are those of bf16, with that rounding."""
    with rounding_the_cache(rounding):
        rough = logits_of(folder, ids, torch.bfloat16)
    return Reference(logits_of(folder, ids), rough)
