"""Estimated throughput: the real scheduler serves a workload, on the cost model's clock."""

import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .clock import CONTEXT, Clock

SHAPE = "llama-3.1-8b"
FLAGS = ("--quant", "fp8", "--kv-dtype", "fp8", "--batch", 1024)

# The tokens of a prompt, how many of them all prompts share, and the tokens of the output.
Request = tuple[int, int, int]


@dataclass(frozen=True)
class Workload:
    title: str
    requests: list[Request]
    published: int | None = None
    """TensorRT-LLM's output tokens/s on an H100 SXM, from its perf-overview.md."""


def chats(count: int) -> list[Request]:
    """A system prompt of 256 tokens, and then lengths that are log-normal."""
    draw = random.Random(0)

    def length(median: int, most: int) -> int:
        return min(1 + int(median * draw.lognormvariate(0, 1)), most)

    return [(256 + length(400, CONTEXT - 1280), 256, length(200, 1024)) for _ in range(count)]


def workloads() -> list[Workload]:
    """The numbers of requests are those of the published runs."""
    return [
        Workload("128/128", [(128, 0, 128)] * 30000, 28312),
        Workload("1000/1000", [(1000, 0, 1000)] * 3000, 15220),
        Workload("2048/2048", [(2048, 0, 2048)] * 1500, 9305),
        Workload("chat", chats(5000)),
    ]


def row(clock: Clock, workload: Workload) -> list[str]:
    run = clock.ask("serve", requests=workload.requests)
    rate = run["output_tokens"] / run["seconds"]
    shares = (f"{run[key] / run['seconds']:.0%}" for key in ("matmul_seconds", "attention_seconds"))
    return [
        workload.title,
        f"{round(rate, -2):,.0f}",
        f"{workload.published:,}" if workload.published else "",
        *(f"{run[key]:,}" for key in ("steps", "most_running", "preemptions")),
        ", ".join(shares),
    ]


def rows(programs: Path, config: dict[str, Any], sms: int) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.json")).write_text(json.dumps(config))
        clock = Clock.compile(programs, sms, path, "--random-weights", 0, "--sms", sms, *FLAGS)
    heading = ["Tokens in/out", "Diecast, estimated", "TensorRT-LLM, measured", "Steps"]
    heading += ["Most running", "Preemptions", "Time in matmuls, attention"]
    return [heading, *(row(clock, workload) for workload in workloads())]
