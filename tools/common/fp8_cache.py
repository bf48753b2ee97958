"""What an artifact with an fp8 KV cache is held to: transformers, with the same rounding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers

from .dequantized import round_to_e4m3
from .models import Reference, logits_of

# Takes [batch, heads, tokens, size], the layer, and "k" or "v".
Rounding = Callable[[torch.Tensor, int, str], torch.Tensor]


def by_position(states: torch.Tensor, _layer: int, _side: str) -> torch.Tensor:
    """With a scale for each position and head."""
    return round_to_e4m3(states)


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


def with_e4m3_cache(folder: Path, ids: Sequence[int]) -> Reference:
    """The rough logits are those of bf16, with that rounding."""
    with rounding_the_cache():
        rough = logits_of(folder, ids, torch.bfloat16)
    return Reference(logits_of(folder, ids), rough)
