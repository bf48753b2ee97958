"""The measurements on a real model: time from process start to first token, and perplexity."""

import contextlib
import json
import math
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from .engines import Checkpoint
from .support import Unavailable, failure, run
from .worker import Peer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = "config.json generation_config.json tokenizer.json tokenizer_config.json model.safetensors"
# The context of its artifacts, and so the length of a window of text.
WINDOW = 512
STARTS = 15
PROMPT = "The capital of France is"


def download(cache: Path, name: str = MODEL) -> Checkpoint:
    from huggingface_hub import hf_hub_download

    try:
        folder = [Path(hf_hub_download(name, file)).parent for file in FILES.split()][-1]
    except Exception as error:
        raise Unavailable(f"cannot download {name}: {error}") from error
    return Checkpoint(folder, cache / "models" / name.partition("/")[2], key=folder.name)


def seconds_to_first_byte(*command: object) -> float:
    start = time.perf_counter()
    with subprocess.Popen(
        [str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout
        first = os.read(process.stdout.fileno(), 1)
        seconds = time.perf_counter() - start
        _, errors = process.communicate()
    if process.returncode != 0 or not first:
        raise failure(command[0], process.returncode, errors.decode(errors="replace"))
    return seconds


def startup_seconds(artifact: Path, threads: int) -> tuple[list[float], list[float]]:
    """With and without checksums, in turns. The first turn only warms the file cache."""
    options = ["--max-tokens", 1, "--temperature", 0, "--threads", threads]
    command = [artifact, "generate", PROMPT, *options]
    turns = [
        (seconds_to_first_byte(*command), seconds_to_first_byte(*command, "--no-verify"))
        for _ in range(STARTS + 1)
    ][1:]
    return [turn[0] for turn in turns], [turn[1] for turn in turns]


def tokenize(artifact: Path, text: Path) -> list[int]:
    try:
        return list(
            json.loads(run(artifact, "tokenize", "--", text.read_bytes().decode("utf-8-sig")))
        )
    except ValueError as error:
        raise Unavailable(f"{text} is not text in UTF-8") from error


def perplexity(ids: list[int], window: int, loss: Callable[[list[int]], float]) -> float:
    """Each window starts with no history, and its first id is not predicted."""
    windows = [ids[start : start + window] for start in range(0, len(ids), window)]
    windows = [part for part in windows if len(part) > 1]
    return math.exp(sum(map(loss, windows)) / sum(len(part) - 1 for part in windows))


def peer_perplexity(peer: Peer, model: Path, ids: list[int], threads: int, **more: object) -> float:
    with contextlib.closing(
        peer.load(path=model, threads=threads, context=WINDOW, **more)
    ) as worker:
        return perplexity(ids, WINDOW, lambda part: worker.call("loss", ids=part))


def artifact_perplexity(artifact: Path, text: Path, ids: list[int], threads: int) -> float:
    score = json.loads(run(artifact, "score", "--text", text, "--json", "--threads", threads))
    if (score["tokens"], score["window"]) != (len(ids), WINDOW):
        raise Unavailable(f"it scored other tokens or windows than the peers: {score}")
    return float(score["perplexity"])
