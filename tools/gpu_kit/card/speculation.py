"""Speculative decoding: that it changes no answer, and what a round of it costs at full size."""

import json
import random
from pathlib import Path

from .generation import NO_REUSE, generate_all, require_same_answers
from .sampling import greedy, sampled
from .speed import artifact
from .support import KIT, Failed, Figures, read_info, run_artifact

NEW_TOKENS = 30
PROMPT_TOKENS = (250, 3, 60, 1100, 120)
# So few tokens are then drawn that any drafter is right now and then.
FAVOURED = {"logit_bias": {"3": 1e3, "5": 1e3, "8": 1e3}}


def check_speculation(path: str) -> Figures:
    """`path` is that of an artifact in the kit."""
    info, source = read_info(KIT / path), random.Random(0)
    lines = []
    for seed, length in enumerate(PROMPT_TOKENS):
        prompt = source.choices(range(10), k=min(length, info["context"] - NEW_TOKENS))
        line = sampled(prompt, seed) if seed % 2 else greedy(prompt) | {"logprobs": 2}
        lines.append(line | FAVOURED | {"max_tokens": NEW_TOKENS})
    expected, _ = generate_all(KIT / path, lines, NO_REUSE, "--no-draft")
    found, figures = generate_all(KIT / path, lines, NO_REUSE, "--always-draft")
    require_same_answers("speculation", found, expected)
    if not 0 < figures["accepted_tokens"] <= figures["drafted_tokens"]:
        raise Failed(f"none of {figures['drafted_tokens']} drafts was accepted")
    return figures


def time_rounds(name: str, prompt_tokens: int, new_tokens: int) -> Figures:
    """A head with random weights guesses nothing. So a bias makes every draft right, which gives
    the time of a round, and the speed that no real head can pass."""

    def rate(executable: Path, *flags: object) -> float:
        sizes = ("--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens)
        sampler = ("--temperature", 0, "--logit-bias", "5=1e4")
        figures = json.loads(run_artifact(executable, "bench", *sizes, *sampler, "--json", *flags))
        return float(figures["decode_tokens_per_s"])

    drafting = artifact(name, "drafting")
    return {
        "draft_tokens": read_info(drafting)["draft_tokens"],
        "plain_tokens_per_s": rate(artifact(name)),
        "no_draft_tokens_per_s": rate(drafting, "--no-draft"),
        "all_accepted_tokens_per_s": rate(drafting, "--always-draft"),
    }
