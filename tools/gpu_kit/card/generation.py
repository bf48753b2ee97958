"""Gives an artifact lines for `generate --prompts`, together or alone, and compares the answers."""

import json
import math
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .support import Failed, Figures, artifact_environment, read_info, run_artifact

Line = dict[str, Any]
Answer = dict[str, Any]

NO_REUSE = "--no-prefix-reuse"


def generate_all(
    artifact: Path, lines: Sequence[Line], *flags: object, under: Sequence[object] = ()
) -> tuple[list[Answer], Figures]:
    """The answers, and the scheduler's statistics."""
    with tempfile.TemporaryDirectory() as folder:
        prompts, stats = Path(folder, "prompts.jsonl"), Path(folder, "stats.json")
        prompts.write_text("".join(json.dumps(line) + "\n" for line in lines))
        given = ("--prompts", prompts, "--ignore-eos", "--stats", stats, *flags)
        output = run_artifact(*under, artifact, "generate", *given)
        figures = json.loads(stats.read_text())
    return [json.loads(line) for line in output.splitlines()], figures


def generate_together(
    artifact: Path, lines: Sequence[Line], *flags: object, under: Sequence[object] = ()
) -> tuple[list[Answer], Figures]:
    answers, figures = generate_all(artifact, lines, *flags, under=under)
    if figures["most_running"] < 2:
        raise Failed("no two sequences ran together")
    return answers, figures


def generate_alone(artifact: Path, lines: Sequence[Line]) -> list[Answer]:
    """One process takes them all, but gets each line only when it has answered the last."""
    command = [str(artifact), "generate", "--prompts", "-", "--ignore-eos", NO_REUSE]
    pipe, answers = subprocess.PIPE, []
    with subprocess.Popen(
        command, env=artifact_environment(), stdin=pipe, stdout=pipe, text=True
    ) as process:
        assert process.stdin and process.stdout
        for line in lines:
            print(json.dumps(line), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                break
            answers.append(json.loads(answer))
        process.communicate()
    if process.returncode != 0:
        raise Failed(f"{artifact.name} ended with status {process.returncode}")
    return answers


def require_same_answers(cause: str, found: Sequence[Answer], expected: Sequence[Answer]) -> None:
    pairs = zip(found, expected, strict=True)
    if wrong := [index for index, (one, other) in enumerate(pairs) if one != other]:
        one, other = found[wrong[0]], expected[wrong[0]]
        detail = "has other logprobs"
        if one["ids"] != other["ids"]:
            detail = f"is {one['ids']}, and not {other['ids']}"
        raise Failed(
            f"{cause} changes {len(wrong)} of {len(found)} answers: {wrong[:16]}; the first, to a "
            f"prompt of {other['prompt_tokens']} tokens, {detail}"
        )


def generate_both_ways(artifact: Path, lines: list[Line]) -> tuple[list[Answer], Figures]:
    """Requires the same answers alone and in a batch, which copies of the lines fill."""
    copies = math.ceil(read_info(artifact)["batch"] / len(lines))
    together, figures = generate_together(artifact, lines * copies, NO_REUSE)
    alone = generate_alone(artifact, lines)
    require_same_answers("the batch", together, alone * copies)
    return alone, figures
