"""Installs the build into a folder that needs no toolchain, with the licences of what is in it."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

# The conda packages whose code is inside the programs, or among the inputs of an artifact's link.
LINKED_IN = (
    *("llvmdev", "mlir", "lld", "lz4-c-static", "oniguruma", "nlohmann_json", "cli11", "xxhash"),
    *("cpp-httplib", "libedit", "libgcc", "libstdcxx", "sysroot_linux-64"),
)

# Their own licence is an exception to the GPL, whose text their packages leave out.
GCC_LIBRARIES = ("libgcc", "libstdcxx")

Record = dict[str, Any]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def records_of(environments: Sequence[Path]) -> dict[str, Record]:
    """Of the installed conda packages, by name. Those of a later environment win."""
    paths = (path for one in environments for path in sorted(one.glob("conda-meta/*.json")))
    return {record["name"]: record for record in (json.loads(it.read_text()) for it in paths)}


def copy_licences(stage: Path, records: Iterable[Record]) -> None:
    for record in records:
        source = Path(record["extracted_package_dir"], "info/licenses")
        # GCC's libraries install theirs instead.
        if not source.is_dir():
            source = Path(record["extracted_package_dir"], "share/licenses")
        if not source.is_dir():
            raise SystemExit(
                f"package: error: the licence of {record['name']} is not in {source}; delete the "
                "folder `environments` of Diecast's cache, so that ./dev fetches the packages again"
            )
        shutil.copytree(source, stage / "share/doc/diecast" / record["name"], dirs_exist_ok=True)


def install(build: Path, stage: Path, records: dict[str, Record]) -> None:
    """The programs then look for shared libraries in the stage's lib/."""
    output_of("cmake", "--install", build, "--prefix", stage, "--strip")
    for program in stage.glob("bin/*"):
        output_of("patchelf", "--set-rpath", "$ORIGIN/../lib", program)
    output_of("patchelf", "--remove-rpath", *stage.glob("lib/diecast-sim/*.so.*"))
    copy_licences(stage, (records[name] for name in LINKED_IN))
    for name in GCC_LIBRARIES:
        shutil.copy(Path(__file__).with_name("GPL-3.0.txt"), stage / "share/doc/diecast" / name)


def forget_prefix(library: Path, prefix: Path) -> None:
    """Points a library's default paths away from the builder's folder.

    OpenSSL and Kerberos load settings and plug-ins from there, and on another machine anybody might
    be able to make that folder. Only root can make the new one. Each string keeps its length.
    """
    old = bytes(prefix)

    def shorten(string: re.Match[bytes]) -> bytes:
        return string[0].replace(old, b"/opt/diecast").ljust(len(string[0]), b"\0")

    library.write_bytes(re.sub(re.escape(old) + rb"[^\0]*", shorten, library.read_bytes()))


def add_libraries(build: Path, stage: Path, toolchain: Path, records: dict[str, Record]) -> None:
    """Those that the programs take from the toolchain, which is all but glibc."""
    listing = output_of("ldd", *(build / "bin" / it.name for it in stage.glob("bin/*")))
    found = dict(re.findall(r"(\S+) => (.*) \(", listing))
    names = {name for name, path in found.items() if Path(path).resolve().is_relative_to(toolchain)}
    for name in names:
        copy = shutil.copy(found[name], stage / "lib" / name)
        output_of("llvm-strip", "--strip-debug", copy)
        forget_prefix(Path(copy), toolchain)
    files = {f"lib/{name}" for name in names}
    copy_licences(stage, (one for one in records.values() if files.intersection(one["files"])))
    # A wheel cannot hold links, and only a linker wants these.
    for link in [path for path in stage.rglob("*") if path.is_symlink()]:
        link.unlink()
