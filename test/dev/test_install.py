"""The compiler outside the checkout: from `cmake --install`, the packages and a git URL."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.extras import python_with
from tools.common.patterns import find
from tools.common.programs import run

ROOT = Path(__file__).resolve().parents[2]
GENERATE = ("Once", "--max-tokens", 3, "--temperature", 0, "--ignore-eos", "--json")


def check_prefix(prefix: Path, model: Path, folder: Path):
    """With nothing in the environment, it runs a model here, and compiles one for the H100."""
    alone = {"cwd": folder, "env": {"DIECAST_CACHE": str(folder / "cache")}}
    compiler, shape = prefix / "bin/diecast", ("--context", 16)
    here = run(compiler, "run", model, "--target", "cpu", *shape, *GENERATE, **alone)
    run(compiler, "compile", model, "-o", "out", *shape, **alone)
    there = run(prefix / "bin/diecast-sim", "--fast", "--", "./out", "generate", *GENERATE, **alone)
    assert [len(json.loads(result.stdout)["ids"]) for result in (here, there)] == [3, 3]
    assert "diecastApi" in next(prefix.rglob("include/diecast.h")).read_text()


def check_wheel(package: Path | str, model: Path, folder: Path) -> Path:
    """Installs it in a new virtual environment, and gives that."""
    prefix = folder / "venv"
    run(sys.executable, "-m", "venv", prefix)
    run(prefix / "bin/pip", "install", "--no-cache-dir", package)
    (bundle,) = prefix.glob("lib/*/site-packages/diecast/_bundle")
    libraries = run("ldd", *bundle.glob("bin/*"), env={"PATH": "/usr/bin:/bin"}).stdout
    assert not re.search("not found|environments/toolchain", libraries)
    licences = {path.parts[-2] for path in bundle.glob("share/doc/diecast/*/*")}
    assert {"mlir", "libedit", "libcurl", "openssl", "oniguruma", "xgrammar"} <= licences
    assert (bundle / "share/doc/diecast/libgcc/GPL-3.0.txt").exists()
    for library in bundle.glob("lib/*.so*"):
        assert b"environments/toolchain" not in library.read_bytes(), library
    check_prefix(prefix, model, folder)
    script = (
        "import diecast, sys;"
        "path = diecast.compile(sys.argv[1], 'a.so', target='cpu', context=16);"
        "print(len(diecast.load(path).generate('Once', max_tokens=3, ignore_eos=True).ids))"
    )
    assert run(prefix / "bin/python", "-c", script, model, cwd=folder, env={}).stdout == "3\n"
    assert bundle.with_name("py.typed").exists()
    return prefix


def check_first_answer(prefix: Path, folder: Path):
    """`diecast serve` fetches a model into an empty cache, and answers OpenAI's client."""
    command = [prefix / "bin/diecast", "serve", "HuggingFaceTB/SmolLM2-135M-Instruct", "--port=0"]
    variables = os.environ | {"HF_HOME": folder / "hub", "DIECAST_CACHE": folder / "cache"}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if re.search("serving|error", line))
            script = (
                "import openai, sys;"
                "client = openai.OpenAI(base_url=sys.argv[1], api_key='unused');"
                "ask = [{'role': 'user', 'content': 'What is the capital of France?'}];"
                "name = client.models.list().data[0].id;"
                "print(client.chat.completions.create(model=name, messages=ask, max_tokens=20))"
            )
            address = find(r"http://127\S+/v1", line)[0]
            assert "Paris" in run(python_with("clients"), "-c", script, address).stdout
        finally:
            server.terminate()


def test_the_precompiled_header_never_comes_from_another_checkout(diecast):
    commands = run("ninja", "-C", diecast.parents[1], "-t", "commands", "DiecastPrecompiled").stdout
    (command,) = (line for line in commands.splitlines() if "-emit-pch" in line)
    assert "ccache" not in command.split()[0]


def test_an_installation_can_be_moved(diecast, talking_model, tmp_path):
    build = diecast.parents[1]
    run("cmake", "--install", build, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved élsewhere")
    assert str(build) not in run("llvm-readelf", "-d", *prefix.glob("bin/*")).stdout
    check_prefix(prefix, talking_model, tmp_path)


@pytest.mark.long
def test_dev_install(talking_model, tmp_path):
    run(ROOT / "dev", "install", tmp_path / "prefix")
    check_prefix(tmp_path / "prefix", talking_model, tmp_path)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    run(ROOT / "dev", "package", folder := tmp_path_factory.mktemp("dist"))
    return folder


@pytest.mark.long
@pytest.mark.usefixtures("smollm2")
def test_the_wheel(packages, talking_model, tmp_path):
    (wheel,) = packages.glob("diecast_llm-*-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 100e6
    check_first_answer(check_wheel(wheel, talking_model, tmp_path), tmp_path)


@pytest.mark.long
def test_the_conda_package(packages, talking_model, tmp_path):
    installer = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if not installer:
        pytest.skip("no conda client is on PATH")
    prefix = tmp_path / "prefix"
    channels = ("--override-channels", "-c", packages.as_uri(), "-c", "conda-forge")
    run(installer, "create", "--yes", "--prefix", prefix, *channels, "diecast")
    libraries = run("ldd", prefix / "bin/diecast", env={"PATH": "/usr/bin:/bin"}).stdout
    assert f"{prefix}/bin/../lib/libcurl" in libraries
    assert "toolchain" not in libraries
    assert "RUNPATH" not in run("llvm-readelf", "-d", *prefix.glob("lib/diecast-sim/*")).stdout
    check_prefix(prefix, talking_model, tmp_path)


@pytest.mark.long
@pytest.mark.usefixtures("smollm2")
def test_from_a_git_url(talking_model, tmp_path):
    """This builds the last commit from nothing."""
    if not (ROOT / ".git").exists():
        pytest.skip("the sources are no git checkout")
    check_first_answer(check_wheel(f"git+{ROOT.as_uri()}", talking_model, tmp_path), tmp_path)
