"""The perplexity of a pretrained model in each of the H100's formats, on the simulator."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
from e2e.models import load
from e2e.panels import read_matrices
from e2e.programs import Artifact, run

from tools.bench.pretrained import WINDOW, download, perplexity

TEXT = Path(__file__).resolve().parents[2] / "test/data/perplexity.txt"
TOKENS = 2 * WINDOW
# A window is one long chunk, so fp8 rounds its activations too.
FORMATS = {
    "bf16": "none",
    "fp8 per channel": "fp8",
    "int8, groups of 32": "int8",
    "int4, groups of 32": "int4",
}


def perplexity_of(ids: list[int], logits_of: Callable[[list[int]], Any]) -> float:
    def loss(window: list[int]) -> float:
        logits = torch.as_tensor(logits_of(window[:-1])).double()
        following = torch.tensor(window[1:])
        return float(torch.nn.functional.cross_entropy(logits, following, reduction="sum"))

    return perplexity(ids, WINDOW, loss)


def simulated_logits(artifact: Artifact, ids: list[int]) -> Any:
    return artifact.score(ids, len(ids))


def in_transformers(folder: Path, weights: Path, ids: list[int]) -> float:
    """In f32, with the matrices that the weights file holds quantized."""
    model = load(folder, torch.float32)
    with torch.no_grad():
        for name, matrix in read_matrices(weights).items():
            model.get_parameter(name).copy_(torch.tensor(matrix.values))
        return perplexity_of(ids, lambda part: model(torch.tensor([part])).logits[0])


def measure(programs: Path, folder: Path, ids: list[int]) -> Iterator[tuple[str, float, float]]:
    """Each format's name, and its perplexity on the simulator and in transformers."""
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Artifact(Path(scratch, "model"), programs / "diecast-sim").simulated("--fast")
        for name, quant in FORMATS.items():
            flags = ("--quant", quant, "--context", WINDOW)
            run(programs / "diecast", "compile", folder, "-o", artifact.path, *flags)
            simulated = perplexity_of(ids, partial(simulated_logits, artifact))
            yield name, simulated, in_transformers(folder, artifact.weights, ids)


def rows(programs: Path) -> list[list[str]]:
    folder = download(programs.parent).folder
    words = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    found = list(measure(programs, folder, words.encode(TEXT.read_text()).ids[:TOKENS]))
    exact = found[0][2]
    return [["Format", "Simulator", "Over f32", "transformers on the same weights"]] + [
        [name, f"{simulated:.3f}", f"{simulated / exact - 1:.2%}", f"{reference:.3f}"]
        for name, simulated, reference in found
    ]
