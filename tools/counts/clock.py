"""Asks diecast-estimate what the cost model expects. Nothing here is a timing."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.common.programs import run

CONTEXT = 4096


def ask(programs: Path, question: str, **fields: object) -> Any:
    answer = run(programs / "diecast-estimate", question, input=json.dumps(fields))
    return json.loads(answer.stdout)


@dataclass(frozen=True)
class Clock:
    """Of one model, compiled as far as its schedules."""

    programs: Path
    module: str
    sms: int

    @classmethod
    def compile(cls, programs: Path, sms: int, *model: object) -> "Clock":
        flags = "--context", CONTEXT, "--stop-after", "llm-schedule", "-o", "-"
        return cls(programs, run(programs / "diecast", "compile", *model, *flags).stdout, sms)

    def ask(self, question: str, **fields: object) -> Any:
        model = {"module": self.module, "context": CONTEXT, "sms": self.sms}
        return ask(self.programs, question, **model, **fields)

    def steps(self, steps: list[list[tuple[int, int]]]) -> list[list[tuple[str, float]]]:
        """The kernel and the seconds of each launch. A step has a first position and a count of
        tokens for each of its sequences."""
        return [list(map(tuple, launches)) for launches in self.ask("steps", steps=steps)]
