"""Stage 3: full-size shapes with random weights, through the artifact's own commands."""

import json
import tempfile
from pathlib import Path

from .support import KIT, Figures, require_same_bits, run_artifact, score

PROFILED_TOKENS = 9
# The later requests of a slot are prefilled while others decode, as in a server.
REQUESTS_PER_SLOT = 2


def artifact(name: str, file: str = "model") -> Path:
    return KIT / "shapes" / name / file


def bench(
    name: str, prompt_tokens: int, new_tokens: int, pdl: bool, profile: Path | None = None
) -> Figures:
    sizes = ("--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens)
    command = (artifact(name), "bench", *sizes, "--temperature", 0, "--json")
    figures: Figures = json.loads(run_artifact(*command, pdl=pdl, profile=profile))
    decoding = (new_tokens - 1) * (figures["inter_token_s"] or 0)
    return figures | {"total_s": figures["time_to_first_token_s"] + decoding}


def serve(name: str, workload: str, prompt_tokens: int, new_tokens: int, batch: int) -> Figures:
    load = ("--requests", REQUESTS_PER_SLOT * batch, "--concurrency", batch)
    sizes = ("--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens)
    command = (artifact(name, workload), "bench", *load, *sizes, "--temperature", 0, "--json")
    return dict(json.loads(run_artifact(*command)))


def time_kernels(name: str, prompt_tokens: int, new_tokens: int) -> Figures:
    """The artifact's profile. The speeds of such a run mean nothing, and are dropped."""
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile.json")
        bench(name, prompt_tokens, min(new_tokens, PROFILED_TOKENS), False, profile)
        return dict(json.loads(profile.read_text()))


def compare_pdl(name: str, prompt_tokens: int, new_tokens: int) -> Figures:
    """Tiny kernels barely overlap, so a race between kernels may show only at full size."""
    prefill = min(prompt_tokens, 130)
    ids = [index % 50 for index in range(prefill + min(new_tokens, 16))]
    require_same_bits(*(score(artifact(name), ids, prefill, pdl) for pdl in (True, False)))
    return {"rows": len(ids)}
