"""Constrained output, whose steps are two graphs with a copy of the masks between them."""

import re

from .generation import NO_REUSE, generate_together, require_same_answers
from .support import KIT, Failed, Figures

# Neighbouring places have different characters, so a mask that comes late shows.
PATTERNS = ("([a-z][0-9]){12}", "([^a-z][ab][+-]){6}", "[a-z]{4}(,[A-Z]{3}){4}")


def check_constraints(model: str) -> Figures:
    sampler = {"prompt": "A", "temperature": 1.0, "max_tokens": 48}
    lines = [
        sampler | {"seed": seed, "top_k": 5 * seed, "structured_outputs": {"regex": pattern}}
        for seed, pattern in enumerate(PATTERNS)
    ]
    lines.insert(1, sampler | {"seed": 0, "max_tokens": 16})
    artifact = KIT / "models" / model
    expected, _ = generate_together(artifact, lines, NO_REUSE, "--no-draft")
    found, figures = generate_together(artifact, lines, NO_REUSE, "--always-draft")
    for pattern, answer in zip(PATTERNS, [expected[0], *expected[2:]], strict=True):
        if not re.fullmatch(pattern, answer["text"]):
            raise Failed(f"{answer['text']!r} does not match {pattern}")
    require_same_answers("speculation under a constraint", found, expected)
    return figures
