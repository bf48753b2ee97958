"""Has hatchling build the programs, and put them in the wheel."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Bundle(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        subprocess.run([Path(self.root, "dev"), "bundle", self.folder.name], check=True)
        build_data["force_include"][self.folder.name] = "diecast/_bundle"
        # The toolchain builds for glibc 2.28, and nothing here uses Python's C API.
        build_data |= {"pure_python": False, "tag": "py3-none-manylinux_2_28_x86_64"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.folder.cleanup()
