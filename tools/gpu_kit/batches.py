"""The prompts that a batched model gets, and what transformers expects of its answers."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

NEW_TOKENS = 12
SHARES = (0.15, 0.3, 0.1, 0.25, 0.2)
# Each setting cuts the shares in another place. The last case also depends on their order.
TRUNCATIONS: Sequence[dict[str, Any]] = (
    {"top_k": 3},
    {"top_p": 0.8},
    {"min_p": 0.75},
    {"top_k": 4, "top_p": 0.8, "min_p": 0.4},
)


def record_batch(
    reference: Callable[[Path, list[int]], Any],
    folder: Path,
    vocabulary: int,
    lengths: Sequence[int],
) -> dict[str, Any]:
    """Random prompts and continuations, with the logits from which each new token is drawn. No
    continuation repeats a token, which lets a request force it."""
    random = np.random.default_rng(0)
    prompts = [random.integers(vocabulary, size=length).tolist() for length in lengths]
    continuations = [random.permutation(vocabulary)[:NEW_TOKENS].tolist() for _ in lengths]
    references = [
        reference(folder, prompt + continuation[:-1])
        for prompt, continuation in zip(prompts, continuations, strict=True)
    ]
    return {
        "batch_ids": np.concatenate(prompts),
        "batch_lengths": lengths,
        "batch_continuations": continuations,
        "batch_exact": np.float32([found.exact[-NEW_TOKENS:] for found in references]),
        "batch_rough": np.float32([found.rough[-NEW_TOKENS:] for found in references]),
    }


def record_truncations() -> list[dict[str, Any]]:
    """For each group of settings, the logits that transformers leaves to be drawn."""
    warpers = {
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    logits, cases = np.log(SHARES).tolist(), []
    for settings in TRUNCATIONS:
        scores = torch.tensor([logits])
        for key, value in settings.items():
            scores = warpers[key](value)(None, scores)
        kept = np.flatnonzero(scores[0].isfinite()).tolist()
        cases.append({"logits": logits, "settings": settings, "kept": kept})
    return cases
