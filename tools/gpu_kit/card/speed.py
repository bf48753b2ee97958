"""Stage 3: full-size shapes with random weights, through the artifact's own commands."""

import json
import tempfile
from pathlib import Path

from .support import KIT, Figures, require_same_bits, run_artifact, score

PROFILED_TOKENS = 9
# The later requests of a slot are prefilled while others decode, as in a server.
REQUESTS_PER_SLOT = 2
# Percentages of 228 KiB, which the driver rounds up to sizes that an SM offers.
CARVE_OUTS = {"default": "", "100 KiB": "43", "164 KiB": "71", "228 KiB": "100"}


def artifact(name: str, file: str = "model") -> Path:
    return KIT / "shapes" / name / file


def bench(
    name: str,
    prompt_tokens: int,
    new_tokens: int,
    pdl: bool,
    profile: Path | None = None,
    carve_out: str = "",
) -> Figures:
    sizes = ("--prompt-tokens", prompt_tokens, "--new-tokens", new_tokens)
    command = (artifact(name), "bench", *sizes, "--temperature", 0, "--json")
    figures: Figures = json.loads(
        run_artifact(*command, pdl=pdl, profile=profile, carve_out=carve_out)
    )
    decoding = (new_tokens - 1) * (figures["inter_token_s"] or 0)
    return figures | {"total_s": figures["time_to_first_token_s"] + decoding}


def compare_carve_outs(name: str, prompt_tokens: int, new_tokens: int) -> Figures:
    """Kernels that differ in their carve-out may not share an SM, and so overlap less. But a large
    one leaves the GEMVs little L1 cache."""
    return {
        size: bench(name, prompt_tokens, new_tokens, True, carve_out=percent)
        for size, percent in CARVE_OUTS.items()
    }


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
