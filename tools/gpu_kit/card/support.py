"""What the jobs of every stage share: the kit's files, verdicts, and running an artifact."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parents[1]

Figures = dict[str, Any]


class Failed(Exception):
    """The job found a fault, which the message describes."""


class Skipped(Exception):
    """This machine lacks what the job needs, which the message names."""


def note(message: str) -> None:
    print(f"gpu-kit: {message}", file=sys.stderr, flush=True)


def read_manifest() -> dict[str, Any]:
    return dict(json.loads((KIT / "manifest.json").read_text()))


def artifact_environment(
    pdl: bool = True, profile: Path | None = None, carve_out: str = ""
) -> dict[str, str]:
    return os.environ | {
        "DIECAST_PDL": str(int(pdl)),
        "DIECAST_PROFILE": str(profile or ""),
        "DIECAST_CARVEOUT": carve_out,
    }


def run_artifact(
    *command: object, pdl: bool = True, profile: Path | None = None, carve_out: str = ""
) -> str:
    """Returns the output. What the program says besides goes to the job's log."""
    words = [str(word) for word in command]
    environment = artifact_environment(pdl, profile, carve_out)
    result = subprocess.run(words, env=environment, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        print(result.stdout, flush=True)
        raise Failed(f"{Path(words[0]).name} ended with status {result.returncode}")
    return result.stdout


def read_info(artifact: Path) -> dict[str, Any]:
    return dict(json.loads(run_artifact(artifact, "info", "--json")))


def join_ids(ids: Sequence[int]) -> str:
    return ",".join(map(str, ids))


def score(
    artifact: Path, ids: Sequence[int], prefill: int, pdl: bool, under: Sequence[object] = ()
) -> Any:
    """The logits after each id."""
    import numpy as np

    with tempfile.TemporaryDirectory() as folder:
        logits = Path(folder, "logits.npy")
        given = ("--ids", join_ids(ids), "--prefill", prefill, "--logits", logits)
        run_artifact(*under, artifact, "score", *given, pdl=pdl)
        return np.load(logits)


def require_same_bits(with_pdl: Any, without: Any) -> None:
    rows = (with_pdl.view("u4") != without.view("u4")).any(axis=1).nonzero()[0]
    if rows.size:
        raise Failed(f"PDL changes {rows.size} rows of the logits, from row {rows[0]}")
