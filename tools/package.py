"""Makes the compiler's conda package and the Python wheel, for ./dev package."""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# The later releases of these C libraries keep their ABI. Any other is pinned to its version.
STABLE = {"libcurl", "libgcc", "libstdcxx", "libzlib", "openssl"}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def dependencies(programs: list[Path], toolchain: Path) -> list[str]:
    """The toolchain's packages that hold ptxas, or a library that the programs name."""
    wanted = {"bin/ptxas"}
    for program in programs:
        wanted |= {f"lib/{it}" for it in output_of("patchelf", "--print-needed", program).split()}
    found = ["__glibc >=2.28"]
    for path in sorted(toolchain.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        name, version = record["name"], record["version"]
        if wanted.intersection(record["files"]):
            found.append(f"{name} {'>=' if name in STABLE else '=='}{version}")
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
    for program in programs:
        output_of("patchelf", "--set-rpath", "$ORIGIN/../lib", program)
    output_of("patchelf", "--remove-rpath", stage / "lib/diecast-sim/libcuda.so.1")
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
        # The link inputs are glibc's and GCC's.
        "license": "Apache-2.0 AND LGPL-2.1-or-later AND GPL-3.0-or-later WITH GCC-exception-3.1",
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--toolchain", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build/dist")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    with tempfile.TemporaryDirectory() as stage:
        output_of("cmake", "--install", arguments.build, "--prefix", stage, "--strip")
        print(write_channel(Path(stage), arguments.toolchain, folder), flush=True)
    wheel = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(wheel, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
