"""The results file, its table and the tuning file, all rewritten whole as each result arrives."""

import json
import os
from pathlib import Path
from typing import Any

from .jobs import Outcome
from .support import Failed
from .table import render
from .tuning import tuning_file

VERSION = 1


def replace_file(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.part")
    with partial.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


class Results:
    def __init__(self, path: Path, kit: dict[str, Any], machine: dict[str, Any]) -> None:
        self.path = path
        self.content: dict[str, Any] = {"version": VERSION, "kit": kit, "machine": machine}
        self.outcomes: dict[str, Outcome] = self.read_earlier() if path.exists() else {}
        self.content["results"] = self.outcomes

    def read_earlier(self) -> dict[str, Outcome]:
        remedy = "name another file with --results"
        try:
            earlier = json.loads(self.path.read_text())
            if earlier["version"] != VERSION or earlier["kit"] != self.content["kit"]:
                raise Failed(f"{self.path} holds the results of another kit; {remedy}")
            for key in ("gpu", "torch_device"):
                was, now = earlier["machine"][key], self.content["machine"][key]
                if was != now:
                    raise Failed(f"{self.path} has the {key} {was!r}, and not {now!r}; {remedy}")
            return {name: {"status": o["status"]} | o for name, o in earlier["results"].items()}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Failed(f"{self.path} is no results file; {remedy}") from None

    def is_done(self, name: str) -> bool:
        """A job that was skipped is not done, since the next machine may have what it needs."""
        return self.outcomes[name]["status"] not in ("pending", "skipped")

    def table(self) -> str:
        return render(self.content)

    def save(self) -> None:
        replace_file(self.path, json.dumps(self.content, indent=1) + "\n")
        replace_file(self.path.with_suffix(".txt"), self.table())
        if tuning := tuning_file(self.outcomes):
            replace_file(self.path.with_suffix(".tuning.json"), json.dumps(tuning, indent=1) + "\n")
