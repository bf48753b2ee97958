"""Seeded sampling in a batch. It needs no stored logits, so it checks full-size shapes too."""

import random
from collections.abc import Sequence
from pathlib import Path

from .generation import Line, generate_both_ways, generate_together
from .support import KIT, Failed, Figures, read_info, read_manifest

NEW_TOKENS = 12
PROMPT_TOKENS = (3, 1500, 130, 1, 61)
WHOLE_SAMPLER = {
    "temperature": 0.9,
    "top_k": 30,
    "top_p": 0.9,
    "min_p": 0.01,
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.2,
    "presence_penalty": 0.1,
    "logit_bias": {"3": 1.5},
    "logprobs": 3,
}
# Biases and a temperature of this size leave the model's own logits no say.
SCALE = 1e6
DRAWS = 48


def sampled(prompt: Sequence[int], seed: int) -> Line:
    return {"ids": prompt, "max_tokens": NEW_TOKENS, "seed": seed} | WHOLE_SAMPLER


def greedy(prompt: Sequence[int]) -> Line:
    return {"ids": prompt, "max_tokens": NEW_TOKENS, "temperature": 0}


def check_seeds(artifact: Path) -> Figures:
    info, source = read_info(artifact), random.Random(0)
    lengths = [min(length, info["context"] - NEW_TOKENS) for length in PROMPT_TOKENS]
    prompts = [source.choices(range(info["vocabulary"]), k=length) for length in lengths]
    lines = [sampled(prompt, seed) for seed, prompt in enumerate([prompts[0], *prompts])]
    lines.insert(2, greedy(prompts[-1]) | {"logprobs": 1})
    answers, figures = generate_both_ways(artifact, lines)
    if answers[0]["ids"] == answers[1]["ids"]:
        raise Failed(f"two seeds both give {answers[0]['ids']}")
    if answers[2]["ids"] != [entry["top"][0]["id"] for entry in answers[2]["logprobs"]]:
        raise Failed("a greedy sequence beside sampled ones did not take its likeliest tokens")
    return figures


def check_truncation(artifact: Path) -> None:
    """The tokens that are drawn must be those that transformers keeps, and all of them."""
    cases, lines = read_manifest()["truncations"], []
    count, last_id = len(cases[0]["logits"]), read_info(artifact)["vocabulary"] - 1
    # The tokens lie far apart, so that in a large vocabulary several blocks hold them.
    ids = [index * last_id // (count - 1) for index in range(count)]
    for seed, case in enumerate(cases):
        # The other tokens stay at 0, where they are too unlikely to be drawn.
        bias = {str(id): SCALE * (30 + x) for id, x in zip(ids, case["logits"], strict=True)}
        line = {"ids": [0], "max_tokens": DRAWS, "seed": seed, "temperature": SCALE}
        lines.append(line | {"logit_bias": bias} | case["settings"])
    for case, answer in zip(cases, generate_together(artifact, lines)[0], strict=True):
        drawn, kept = sorted(set(answer["ids"])), [ids[index] for index in case["kept"]]
        if drawn != kept:
            raise Failed(f"{case['settings']} draws {drawn}, and transformers keeps {kept}")


def check_sampling(path: str) -> Figures:
    """`path` is that of an artifact in the kit."""
    check_truncation(KIT / path)
    return check_seeds(KIT / path)
