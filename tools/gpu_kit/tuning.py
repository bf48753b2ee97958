"""Schedules other than the default: stage 5's candidates, and those that a tiny model pins."""

import fnmatch
import json
import tempfile
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from tools.common.programs import run
from tools.common.schedules import CANDIDATES, read_schedules

from .card.support import Failed

# Layers are alike, and a step of this many is far larger than the L2 cache.
LAYERS = 4
SECTIONS = {"none": "bf16", "int4": "int4-32", "fp8": "fp8-channel"}


def pin_schedules(
    diecast: Path, model: Sequence[Any], pins: Mapping[str, Mapping[str, int]], path: Path
) -> None:
    """Writes a tuning file in which the kernels that match each pattern have those fields. `model`
    has the compiler's arguments. Kernels that the fields do not fit keep their default."""
    schedules = {
        name: fields | dict(pinned)
        for name, fields in read_schedules(diecast, *model).items()
        for pattern, pinned in pins.items()
        if fnmatch.fnmatchcase(name, pattern)
    }
    options = dict(pairwise(model))
    section = f"h100/{options.get('--sms', 132)} {SECTIONS[options['--quant']]}"
    path.write_text(json.dumps({"diecast_tuning": 2, "schedules": {section: schedules}}))
    taken = read_schedules(diecast, *model, "--tuning", path)
    for pattern, pinned in pins.items():
        if not any(
            pinned.items() <= taken[name].items() for name in fnmatch.filter(taken, pattern)
        ):
            raise Failed(f"no kernel {pattern} of {Path(model[0]).name} takes {pinned}")


def pack_candidates(
    diecast: Path, config: dict[str, Any], quant: str, folder: Path
) -> dict[str, Any]:
    folder.mkdir(parents=True)
    schedules = []
    with tempfile.NamedTemporaryFile("w", suffix=".json") as cut:
        json.dump(config | {"num_hidden_layers": min(config["num_hidden_layers"], LAYERS)}, cut)
        cut.flush()
        for candidate in CANDIDATES:
            model = (cut.name, "--random-weights", 0, "--quant", quant, "--candidate", candidate)
            run(diecast, "compile", *model, "--no-compress", "-o", folder / str(candidate))
            schedules.append(read_schedules(diecast, *model))
    info = json.loads(run(folder / "0", "info", "--json").stdout)
    return {
        "section": f"h100/132 {SECTIONS[quant]}",
        "context": info["context"],
        "candidates": schedules,
    }
