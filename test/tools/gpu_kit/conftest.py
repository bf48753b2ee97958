"""A small kit, packed as ./dev gpu-kit packs the whole one, and unpacked where nothing else is."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from tools.common.programs import run
from tools.common.shapes import llama3, shape

ROOT = Path(__file__).resolve().parents[3]

CALIBRATED = ["triton pointers mma", "triton attention bf16"]
SHAPE = "ladder-tiny"


@dataclass(frozen=True)
class Kit:
    folder: Path
    results: Path
    prefix: tuple = ()
    variables: dict = field(default_factory=dict)

    def command(self, *arguments):
        # Time limits would otherwise fail a busy machine.
        given = ("--results", self.results, "--time-factor", 100, *arguments)
        return [
            str(word) for word in (*self.prefix, sys.executable, self.folder / "run.py", *given)
        ]

    def environment(self):
        kept = {"PATH": os.defpath, "HOME": self.results.parent, "OMP_NUM_THREADS": 1}
        return {name: str(value) for name, value in (kept | self.variables).items()}

    def run(self, *arguments, status=0):
        command = self.command(*arguments)
        return run(*command, status=status, env=self.environment(), cwd=self.results.parent)

    def having(self, **variables):
        return replace(self, variables=self.variables | variables)

    def copied(self):
        """A kit that the test may damage."""
        return replace(self, folder=shutil.copytree(self.folder, self.results.with_name("copy")))

    def outcomes(self):
        return json.loads(self.results.read_text())["results"]

    def statuses(self):
        return {name: outcome["status"] for name, outcome in self.outcomes().items()}


def wrap(artifact, body):
    """Puts a script in the artifact's place, which runs it and then changes its output. A run
    that reads its prompts from a pipe is left as it is."""
    real = artifact.with_name("real")
    artifact.rename(real)
    if artifact.with_suffix(".weights").exists():
        artifact.with_suffix(".weights").rename(real.with_suffix(".weights"))
    artifact.write_text(f"""#!{sys.executable}
import json, os, subprocess, sys, numpy as np
if "-" in sys.argv:
    os.execv({str(real)!r}, sys.argv)
output = subprocess.check_output([{str(real)!r}, *sys.argv[1:]], text=True)
{body}
print(output)
""")
    artifact.chmod(0o755)


def unpack(archive, folder):
    """As the manual says, with no other program to be found."""
    run(sys.executable, "-I", "-S", "-m", "tarfile", "-e", archive, cwd=folder, env={"PATH": ""})
    return folder / "diecast-gpu-kit"


@pytest.fixture(scope="session")
def archive(diecast, tmp_path_factory):
    from tools.gpu_kit.archive import pack
    from tools.gpu_kit.calibration import CALIBRATIONS
    from tools.gpu_kit.models import MODELS
    from tools.gpu_kit.serving import Workload

    archive = tmp_path_factory.mktemp("archive") / "kit.tar.xz"
    models = {name: MODELS[name] for name in ("plain", "odd_sizes", "mixed")}
    pack(
        archive,
        diecast,
        models,
        {SHAPE: shape(1, 64, 64, 2, 1, 64, 64, **llama3(8.0))},
        {name: CALIBRATIONS[name] for name in CALIBRATED},
        [SHAPE],
        {SHAPE: {"8_6": Workload(8, 6, batch=3, context=64, seconds=60)}},
        [SHAPE],
    )
    assert os.listdir(archive.parent) == [archive.name]
    return archive


@pytest.fixture(scope="session")
def unpacked(archive, tmp_path_factory):
    return unpack(archive, tmp_path_factory.mktemp("a machine"))


@pytest.fixture
def kit(unpacked, tmp_path):
    return Kit(unpacked, tmp_path / "results.json")


@pytest.fixture
def simulated(kit, diecast_sim):
    return replace(kit, prefix=(diecast_sim, "--"))


@pytest.fixture
def fast(kit, diecast_sim):
    return replace(kit, prefix=(diecast_sim, "--fast", "--"))


@pytest.fixture
def mocked(kit, program):
    """On test/runtime/device/MockDriver.cpp, which `bench` does not know for a simulator."""
    return kit.having(LD_LIBRARY_PATH=program("libcuda.so.1").parent)
