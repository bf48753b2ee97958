"""Puts the kit together."""

import hashlib
import json
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.common.programs import run

from .batches import record_truncations
from .calibration import Calibration, pack_calibration
from .card.support import Failed, note
from .models import TinyModel, batch_series, on_one_gpu, pack_model
from .serving import Workload, pack_serving
from .shapes import pack_drafting, pack_shape, split_name
from .tuning import pack_candidates

ROOT = Path(__file__).resolve().parents[2]
NAME = "diecast-gpu-kit"
MOST_BYTES = 50_000_000
SCRIPT = '''#!/usr/bin/env python3
"""Checks and measures Diecast on this machine's GPU; see README.md."""

import sys

if sys.version_info < (3, 10):
    sys.exit("run.py needs Python 3.10 or newer")

from card.main import main

sys.exit(main())
'''


def copy_sources(kit: Path) -> None:
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(__file__).with_name("card"), kit / "card", ignore=caches)
    # The calibration cases are calls of the binding of the driver in cuda.py.
    (kit / "tools/common").mkdir(parents=True)
    for name in ("tools/__init__.py", "tools/common/__init__.py", "tools/common/cuda.py"):
        shutil.copy(ROOT / name, kit / name)
    shutil.copy(ROOT / "docs/internals/gpu-kit.md", kit / "README.md")
    shutil.copy(ROOT / "LICENSE", kit)
    (kit / "run.py").write_text(SCRIPT)
    (kit / "run.py").chmod(0o755)


def identify(diecast: Path, kit: Path) -> dict[str, str]:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, kit.rglob("*"))):
        digest.update(path.read_bytes())
    describe = "git describe --always --dirty 2>/dev/null || echo unknown"
    return {
        "diecast": run(diecast, "--version").stdout.strip(),
        "commit": subprocess.check_output(describe, shell=True, cwd=ROOT, text=True).strip(),
        "digest": digest.hexdigest()[:16],
    }


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def pack(
    output: Path,
    diecast: Path,
    models: Mapping[str, TinyModel],
    shapes: Mapping[str, dict[str, Any]],
    calibrations: Mapping[str, Calibration],
    tuned: Sequence[str],
    served: Mapping[str, Mapping[str, Workload]],
    drafted: Sequence[str],
) -> None:
    """`output` appears whole or not at all. The last three arguments name some of the shapes."""
    with tempfile.TemporaryDirectory(dir=output.parent) as temporary:
        kit = Path(temporary, NAME).resolve()
        copy_sources(kit)
        manifest: dict[str, Any] = {
            "models": on_one_gpu(models),
            "split": [name for name, model in models.items() if model.gpus > 1],
            "shapes": {},
            "serving": {},
            "tuning": {},
            "drafted": list(drafted),
        }
        manifest |= {"batches": batch_series(models), "truncations": record_truncations()}
        (kit / "models").mkdir()
        for name, model in models.items():
            note(f"packing the tiny model {name}")
            pack_model(diecast, model, kit / "models" / name)
        for name, config in shapes.items():
            note(f"packing the shape {name}")
            manifest["shapes"][name] = pack_shape(diecast, config, kit / "shapes" / name)
        for name, workloads in served.items():
            note(f"packing the serving workloads of {name}")
            manifest["serving"][name] = pack_serving(diecast, workloads, kit / "shapes" / name)
        for name in drafted:
            note(f"packing {name} with a drafting head")
            pack_drafting(diecast, shapes[name], kit / "shapes" / name)
        for name in tuned:
            note(f"packing the candidates of {name}")
            folder, quant = kit / "tuning" / name, split_name(name)[1]
            manifest["tuning"][name] = pack_candidates(diecast, shapes[name], quant, folder)
        note("recording the calibration kernels on the simulator")
        simulator = diecast.with_name("diecast-sim")
        manifest["calibration"] = pack_calibration(simulator, calibrations, kit / "calibration")
        manifest["kit"] = identify(diecast, kit)
        (kit / "manifest.json").write_text(json.dumps(manifest, indent=1))

        packed = Path(temporary, "archive")
        # Every executable holds the same runtime and many like kernels, which are left plain for
        # this. The preset's dictionary of 64 MiB reaches back to those of the last few.
        with tarfile.open(packed, "w:xz", preset=9) as archive:
            archive.add(kit, NAME, filter=without_owner)
        if (size := packed.stat().st_size) >= MOST_BYTES:
            raise Failed(f"the archive takes {size} bytes, and must stay under {MOST_BYTES}")
        packed.replace(output)
