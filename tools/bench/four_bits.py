"""Diecast's int4 beside llama.cpp's Q4_K_M, on real models: what each loses, and how fast it is."""

import contextlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tools.common.corpus import PERPLEXITY_TEXT

from . import install, pretrained
from .engines import Checkpoint, Diecast, Engine, LlamaCpp
from .speed import Entry
from .support import ROOT, Unavailable, cached, digest, note, run

MODELS = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct")
# All were written after the models were trained.
TEXTS = {
    "story": Path(__file__).with_name("story.txt"),
    "manual": Path(__file__).with_name("manual.txt"),
    "code": ROOT / "runtime/engine/KvCache.cpp",
}
# The start of each goes into the text that both engines calibrate on.
CALIBRATION_TEXTS = (
    PERPLEXITY_TEXT,
    Path(__file__).with_name("calibration.txt"),
    ROOT / "tools/bench/report.py",
)
CALIBRATION_CHARACTERS = 10_500
WINDOWS = 3
# Neighbouring tokens have like errors, so a standard error is taken over runs of this many.
RUN_TOKENS = 64
CONTEXT = 1024
# Both models have at least these ids.
VOCABULARY = 49152
# Each of Diecast's files, and the one of llama.cpp that it is held against.
RIVALS = {"int4": "Q4_K_M", "int4, calibrated": "Q4_K_M, imatrix"}

# Writes the logits of a window to a file.
Scorer = Callable[[list[int], Path], object]


@dataclass
class Divergence:
    model: str
    format: str
    file_bytes: int
    # By text, the mean KL divergence of each run of tokens.
    runs: dict[str, list[float]]


def mean_and_error(runs: Sequence[float]) -> tuple[float, float]:
    return float(np.mean(runs)), float(np.std(runs, ddof=1) / np.sqrt(len(runs)))


def ratio_and_error(runs: Sequence[float], others: Sequence[float]) -> tuple[float, float]:
    """Of the means. The runs are pairs, so only what differs within a pair counts as an error."""
    ratio = float(np.mean(runs) / np.mean(others))
    residuals = [own - ratio * other for own, other in zip(runs, others, strict=True)]
    return ratio, mean_and_error(residuals)[1] / float(np.mean(others))


def read_logprobs(path: Path) -> np.ndarray:
    logits = np.load(path).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))


def divergence_of_runs(reference: np.ndarray, other: np.ndarray) -> list[float]:
    tokens = (np.exp(reference) * (reference - other)).sum(axis=1)
    return [float(mean) for mean in tokens.reshape(-1, RUN_TOKENS).mean(axis=1)]


class DiecastOnGguf(Diecast):
    name = "diecast, from the GGUF file"


class Contest:
    """One model. Each file is made when it is first asked for."""

    def __init__(self, name: str, compiler: Path, cache: Path, tools: Path | None) -> None:
        self.checkpoint = pretrained.download(cache, name)
        self.name = self.checkpoint.store.name
        self.compiler, self.cache, self.tools = compiler, cache, tools
        self.program = partial(install.llama_program, cache, folder=tools)

    def calibration_text(self) -> Path:
        text = "\n\n".join(path.read_text()[:CALIBRATION_CHARACTERS] for path in CALIBRATION_TEXTS)
        folder = self.cache / "texts" / digest(text)
        return cached(folder, lambda _: (folder / "text").write_text(text)) / "text"

    def derive(
        self, name: str, command: Callable[[Path], Sequence[object]], *recipe: object
    ) -> Path:
        def make(folder: Path) -> None:
            run(*command(folder / "model.gguf"))

        key = (install.LLAMA_CPP_VERSION, self.tools, *recipe)
        return self.checkpoint.derive(f"llama-{name}", make, *key) / "model.gguf"

    def unquantized(self) -> Path:
        def convert(output: Path) -> Sequence[object]:
            source = install.llama_cpp(self.cache) / install.LLAMA_SOURCE
            command = (
                install.python_with(self.cache, "converter"),
                source / "convert_hf_to_gguf.py",
            )
            return (*command, self.checkpoint.folder, "--outtype=bf16", f"--outfile={output}")

        return self.derive("BF16", convert)

    def q4_k_m(self, calibrated: bool = False) -> Path:
        source, quantize = self.unquantized(), self.program("llama-quantize")
        if not calibrated:
            return self.derive("Q4_K_M", lambda output: (quantize, source, output, "Q4_K_M"))
        text = self.calibration_text()
        measure = (self.program("llama-imatrix"), "-m", source, "-f", text, "--no-ppl", "-o")
        matrix = self.derive("imatrix", lambda output: (*measure, output), text)
        flags = (quantize, "--imatrix", matrix, source)
        return self.derive("Q4_K_M-imatrix", lambda output: (*flags, output, "Q4_K_M"), text)

    def int4(self, calibrated: bool = False) -> Path:
        flags = ("--calibrate", self.calibration_text()) if calibrated else ()
        engine = Diecast(self.compiler, CONTEXT, label="-calibrated" * calibrated, flags=flags)
        return engine.prepare(self.checkpoint, "int4")

    def entries(self, peers: Sequence[Engine]) -> list[Entry]:
        file, on_gguf = self.q4_k_m(), DiecastOnGguf(self.compiler, CONTEXT)
        source = Checkpoint(file, self.checkpoint.store, digest(file.stat().st_mtime_ns))
        return [
            Entry(Diecast(self.compiler, CONTEXT), "int4", self.int4()),
            Entry(on_gguf, "Q4_K_M", on_gguf.prepare(source, "Q4_K_M")),
            *(Entry(peer, "Q4_K_M", file) for peer in peers),
        ]

    def files(self) -> dict[str, Path]:
        return {
            name: make(calibrated)
            for calibrated, names in zip((False, True), RIVALS.items(), strict=True)
            for name, make in zip(names, (self.int4, self.q4_k_m), strict=True)
        }

    def scorer(self, file: Path, threads: int, open_: contextlib.ExitStack) -> Scorer:
        if file.suffix != ".gguf":
            command = (file, "score", "--threads", threads, "--ids")
            return lambda ids, output: run(*command, ",".join(map(str, ids)), "--logits", output)
        peer = LlamaCpp(self.cache).peer
        worker = peer.load(path=file, threads=threads, context=pretrained.WINDOW)
        open_.callback(worker.close)
        return lambda ids, output: worker.call("write_logits", ids=ids, output=output)

    def windows(self, text: Path) -> list[list[int]]:
        ids, length = pretrained.tokenize(self.int4(), text), pretrained.WINDOW
        if len(ids) < WINDOWS * length:
            raise Unavailable(f"{text} has fewer than {WINDOWS * length} tokens")
        return [ids[index * length : (index + 1) * length] for index in range(WINDOWS)]

    def divergences(self, threads: int) -> list[Divergence]:
        """From llama.cpp's logits of the unquantized model."""
        files = self.files()
        results = {
            name: Divergence(
                self.name, name, weights_of(file).stat().st_size, {text: [] for text in TEXTS}
            )
            for name, file in files.items()
        }
        with contextlib.ExitStack() as open_:
            output = Path(open_.enter_context(tempfile.TemporaryDirectory()), "logits.npy")
            exact = self.scorer(self.unquantized(), threads, open_)
            scorers = {name: self.scorer(file, threads, open_) for name, file in files.items()}
            for text, path in TEXTS.items():
                for window in self.windows(path):
                    exact(window, output)
                    reference = read_logprobs(output)
                    for name, score in scorers.items():
                        score(window, output)
                        results[name].runs[text] += divergence_of_runs(
                            reference, read_logprobs(output)
                        )
                means = {
                    name: round(mean_and_error(row.runs[text])[0], 4)
                    for name, row in results.items()
                }
                note(f"{self.name}, {text}: {means}")
        return list(results.values())


def weights_of(file: Path) -> Path:
    return file if file.suffix == ".gguf" else file.with_suffix(".weights")
