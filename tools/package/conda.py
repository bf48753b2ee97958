"""Writes a conda channel with one package, of a staged installation."""

import hashlib
import json
import re
import tarfile
import time
from pathlib import Path
from typing import Any

from .stage import output_of, records_of

ROOT = Path(__file__).resolve().parents[2]
# The later releases of these C libraries keep their ABI. Any other is pinned to its version.
STABLE = {"libcurl", "libgcc", "libstdcxx", "libzlib", "openssl"}


def dependencies(programs: list[Path], toolchain: Path) -> list[str]:
    """The toolchain's packages that hold ptxas, or a library that the programs name."""
    wanted = {"bin/ptxas"}
    for program in programs:
        wanted |= {f"lib/{it}" for it in output_of("patchelf", "--print-needed", program).split()}
    found = ["__glibc >=2.28"]
    for name, record in records_of([toolchain]).items():
        if wanted.intersection(record["files"]):
            found.append(f"{name} {'>=' if name in STABLE else '=='}{record['version']}")
    return found


def describe(path: Path, stage: Path) -> dict[str, Any]:
    content = path.read_bytes()
    return {
        "_path": str(path.relative_to(stage)),
        "path_type": "softlink" if path.is_symlink() else "hardlink",
        "sha256": hashlib.sha256(content).hexdigest(),
        "size_in_bytes": len(content),
    }


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_channel(stage: Path, toolchain: Path, channel: Path) -> Path:
    programs = sorted(stage.glob("bin/*"))
    version = re.findall(r"Diecast VERSION ([0-9.]+)", (ROOT / "CMakeLists.txt").read_text())[0]
    files = [describe(path, stage) for path in sorted(stage.rglob("*")) if path.is_file()]
    # A client that has cached one build must not take it for another.
    build = "h" + hashlib.sha256(json.dumps(files).encode()).hexdigest()[:7] + "_0"
    index = {
        "name": "diecast",
        "version": version,
        "build": build,
        "build_number": 0,
        "subdir": "linux-64",
        # The others are those of what is linked in, and of glibc's and GCC's link inputs.
        "license": "Apache-2.0 AND Apache-2.0 WITH LLVM-exception AND BSD-2-Clause AND MIT "
        "AND BSD-3-Clause AND LGPL-2.1-or-later AND GPL-3.0-or-later WITH GCC-exception-3.1",
        "timestamp": int(time.time() * 1000),
        "depends": dependencies(programs, toolchain),
    }
    (stage / "info").mkdir()
    (stage / "info/index.json").write_text(json.dumps(index))
    (stage / "info/paths.json").write_text(json.dumps({"paths_version": 1, "paths": files}))
    (stage / "info/files").write_text("".join(file["_path"] + "\n" for file in files))

    package = channel / "linux-64" / f"diecast-{version}-{build}.tar.bz2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(package, "w:bz2") as archive:
        for path in [*sorted(stage.glob("info/*")), *(stage / file["_path"] for file in files)]:
            archive.add(path, path.relative_to(stage), filter=anonymous)
    whole = describe(package, channel)
    entry = index | {"sha256": whole["sha256"], "size": whole["size_in_bytes"]}
    for subdir, packages in (("linux-64", {package.name: entry}), ("noarch", {})):
        (channel / subdir).mkdir(exist_ok=True)
        listing = {"info": {"subdir": subdir}, "packages": packages}
        (channel / subdir / "repodata.json").write_text(json.dumps(listing))
    return package
