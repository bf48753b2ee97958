"""The perplexity of a pretrained model in each of the H100's formats, on the simulator."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from tools.bench.pretrained import WINDOW, download, perplexity
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.dequantized import rounding_activations
from tools.common.fp8_cache import rounding_the_cache
from tools.common.panels import read_matrices
from tools.common.programs import Artifact, run

TOKENS = 2 * WINDOW
# A window is one long chunk, so fp8 rounds its activations too.
FORMATS = {
    "bf16": ("none", "auto"),
    "bf16, with an fp8 cache": ("none", "fp8"),
    "fp8 per channel": ("fp8", "auto"),
    "int8, groups of 32": ("int8", "auto"),
    "int4, groups of 32": ("int4", "auto"),
}


def perplexity_of(ids: list[int], logits_of: Callable[[list[int]], Any]) -> float:
    def loss(window: list[int]) -> float:
        logits = torch.as_tensor(logits_of(window[:-1])).double()
        following = torch.tensor(window[1:])
        return float(torch.nn.functional.cross_entropy(logits, following, reduction="sum"))

    return perplexity(ids, WINDOW, loss)


def simulated_logits(artifact: Artifact, ids: list[int]) -> Any:
    return artifact.score(ids, len(ids))


def in_transformers(model: Any, ids: list[int]) -> float:
    return perplexity_of(ids, lambda part: model(torch.tensor([part])).logits[0])


def dequantized_model(folder: Path, weights: Path) -> Any:
    """In f32, with the matrices that the weights file holds quantized."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.requires_grad_(False).eval()
    for name, matrix in read_matrices(weights).items():
        model.get_parameter(name).copy_(torch.tensor(matrix.values))
    return model


def rows(programs: Path) -> list[list[str]]:
    folder = download(programs.parent).folder
    words = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = words.encode(PERPLEXITY_TEXT.read_text()).ids[:TOKENS]
    found = [["Format", "Diecast, simulated", "transformers in f32, on the same weights"]]
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Artifact(Path(scratch, "model"), programs / "diecast-sim").simulated("--fast")
        for name, (quant, cache) in FORMATS.items():
            groups = ("--group-size", 32) * (quant == "int4")
            flags = ("--quant", quant, *groups, "--kv-dtype", cache, "--context", WINDOW)
            run(programs / "diecast", "compile", folder, "-o", artifact.path, *flags)
            simulated = perplexity_of(ids, partial(simulated_logits, artifact))
            model = dequantized_model(folder, artifact.weights)
            reference = f"{in_transformers(model, ids):.3f}"
            if quant == "fp8":
                with rounding_activations(model):
                    reference += f"; with e4m3 activations {in_transformers(model, ids):.3f}"
            if cache == "fp8":
                with rounding_the_cache():
                    reference += f"; with an e4m3 cache {in_transformers(model, ids):.3f}"
            found.append([name, f"{simulated:.3f}", reference])
    return found
