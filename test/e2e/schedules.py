"""Reads the schedules that a compilation takes, as a tuning file would hold them."""

import re

from e2e.programs import run

CANDIDATES = range(4)


def read_schedules(diecast, *model):
    text = run(diecast, "compile", *model, "-o", "-", "--stop-after", "llm-schedule").stdout
    return {
        name: {key: int(value) for key, value in re.findall(r"(\w+) = (\d+)", fields)}
        for name, fields in re.findall(r'"(\w+/\w+)" = \{(.*?)\}', text)
    }
