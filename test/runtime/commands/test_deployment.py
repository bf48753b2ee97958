"""An artifact on another machine: what it links, and each way in which it cannot run there."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import sys
from dataclasses import replace

import pytest

from runtime.commands.conftest import CONTEXT
from support.checks import assert_refused
from tools.common import models
from tools.common.programs import run

GENERATE = ("generate", ">", "--temperature", 0)
RECITED = "abcd €!\n"


def test_it_needs_only_glibc(reciter):
    listing = run("llvm-readelf", "--dynamic", "--version-info", "--sections", reciter.path).stdout
    glibc = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}
    assert set() < set(re.findall(r"NEEDED.*\[(.*)\]", listing)) <= glibc
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", listing)) <= 28
    assert not re.search(r"RPATH|RUNPATH|\.symtab|\.debug", listing)


def test_compiling_needs_nothing_on_the_path(diecast, script_model, reciter, tmp_path):
    flags = ("-o", tmp_path / "out", "--context", CONTEXT)
    run(diecast, "compile", script_model, *flags, env={"PATH": "", "TMPDIR": str(tmp_path)})
    assert (tmp_path / "out").read_bytes() == reciter.path.read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["out", "out.weights"]


def test_a_wrong_ptxas_is_named(diecast, script_model, tmp_path):
    for ptxas in (str(tmp_path / "absent"), shutil.which("true"), shutil.which("false")):
        environment = os.environ | {"DIECAST_PTXAS": ptxas}
        command = (diecast, "compile", script_model, "-o", tmp_path / "out")
        assert ptxas in run(*command, status=1, env=environment).stderr
    assert not os.listdir(tmp_path)


def test_the_ptxas_of_cuda_13_is_refused(diecast, script_model, tmp_path):
    ptxas = f"{sys.prefix}/bin/ptxas"  # It comes with the nvcc of the calibration kernels.
    command = (diecast, "compile", script_model, "-o", tmp_path / "out")
    result = run(*command, status=1, env=os.environ | {"DIECAST_PTXAS": ptxas})
    assert_refused(result, f"{ptxas} is from CUDA 13", "12.4 to 12.9", "DIECAST_PTXAS")
    assert not os.listdir(tmp_path)


def test_no_driver(reciter):
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a CUDA driver")
    result = run(reciter.path, *GENERATE, status=1, env={})
    assert_refused(result, "no NVIDIA driver", "install", "diecast-sim")


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("DIECAST_SIM_DRIVER_VERSION", "12020", ["12.2", "12.4", "550"]),
        ("DIECAST_SIM_COMPUTE_CAPABILITY", "8.0", ["8.0", "H100"]),
        ("DIECAST_SIM_COMPUTE_CAPABILITY", "10.0", ["10.0", "H100"]),
        ("DIECAST_SIM_DEVICE_COUNT", "0", ["no GPU", "nvidia-smi"]),
        ("DIECAST_SIM_MEMORY", "65536", ["too little device memory", "64.00 KiB", "--context"]),
        ("DIECAST_PDL", "off", ["DIECAST_PDL", "0 or 1"]),
    ],
)
def test_an_unfit_machine(reciter, variable, value, words):
    machine = reciter.simulated(**{variable: value})
    assert_refused(machine.run(*GENERATE, status=1), *words)
    assert "context" in machine.run("info").stdout


def test_choosing_a_device(reciter):
    machine = reciter.simulated(DIECAST_SIM_DEVICE_COUNT="2")
    assert machine.run(*GENERATE, "--device", 1).stdout == RECITED
    assert_refused(machine.run(*GENERATE, "--device", 2, status=1), "no GPU 2", "--device")


def test_kv_memory(ids_only):
    least = ids_only.info()["kv_cache_bytes"]
    ids = models.random_ids(70)
    flags = ("--temperature", 0, "--ignore-eos", "--kv-memory")
    for size in (least, "1.5MiB", "2mb"):
        assert ids_only.generate(ids, 3, *flags, size)["ids"] == ids_only.greedy(ids, 3)
    for size, word in ((least - 1, f"at least {least}"), ("1T", "lower --kv-memory")):
        assert_refused(ids_only.run("generate", "--ids", 1, *flags, size, status=1), word)


def test_it_finds_its_weights_when_moved_or_linked(reciter, tmp_path):
    moved = replace(reciter, path=tmp_path / "modèle à part")
    shutil.copy(reciter.path, moved.path)
    assert_refused(moved.run(*GENERATE, status=1), moved.weights, "--weights")
    assert moved.run(*GENERATE, "--weights", reciter.weights).stdout == RECITED
    link = replace(reciter, path=tmp_path / "link")
    link.path.symlink_to(reciter.path)
    assert link.run(*GENERATE).stdout == RECITED


def test_the_weights_of_another_model(reciter, ids_only):
    result = reciter.run(*GENERATE, "--weights", ids_only.weights, status=1)
    assert_refused(result, ids_only.info()["source"], "layout", "tokenizer", "compile again")


def rewritten(content: bytes, change) -> bytes:
    """The same file, with its header changed. `change` gets the metadata and the last tensor."""
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    name = max(header, key=lambda name: header[name].get("data_offsets", [0])[0])
    change(header["__metadata__"], header[name])
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[start:]


def with_metadata(key, value):
    return lambda content: rewritten(content, lambda metadata, _: metadata.update({key: value}))


def with_tensor(**changes):
    return lambda content: rewritten(content, lambda _, tensor: tensor.update(changes))


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda content: b"", "cut short"),
        (lambda content: content[:100], "cut short"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "not a weights file"),
        (lambda content: content[:8] + b"?" + content[9:], "not a weights file"),
        (lambda content: rewritten(content, lambda metadata, _: metadata.clear()), "did not write"),
        (with_metadata("diecast.version", "3"), "version 3"),
        (with_metadata("diecast.layout", "0"), "in: tensor layout;"),
        (with_metadata("diecast.config", "0"), "in: numeric configuration;"),
        (with_metadata("diecast.tokenizer", "0"), "in: tokenizer;"),
        (with_metadata("diecast.template", 0), "in: chat template;"),
        (with_metadata("diecast.eos_ids", "0"), "in: EOS ids;"),
        (with_metadata("diecast.tokenizer_config", "0"), "in: tokenizer configuration;"),
        (with_tensor(dtype="I8"), "does not hold"),
        (with_tensor(shape=[1, -1]), "does not hold"),
        (with_tensor(data_offsets=[2**64 - 1, 0]), "offsets"),
    ],
)
def test_a_damaged_weights_file(reciter, tmp_path, damage, word):
    path = tmp_path / "damaged"
    path.write_bytes(damage(reciter.weights.read_bytes()))
    assert_refused(reciter.run(*GENERATE, "--weights", path, status=1), path, word)


def test_weights_that_are_no_file(reciter, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        assert_refused(reciter.run(*GENERATE, "--weights", path, status=1), "not a regular file")


def test_a_fine_tune_may_swap_the_file(reciter, tmp_path):
    path = tmp_path / "tuned"
    path.write_bytes(with_metadata("diecast.source", "other")(reciter.weights.read_bytes()))
    assert reciter.run(*GENERATE, "--weights", path).stdout == RECITED


def test_a_fine_tune_that_differs_only_in_its_tokenizer_is_told_the_cure(reciter, tmp_path):
    path = tmp_path / "tuned"
    for key, has_cure in (("diecast.tokenizer", True), ("diecast.config", False)):
        path.write_bytes(with_metadata(key, "0" * 32)(reciter.weights.read_bytes()))
        message = reciter.run(*GENERATE, "--weights", path, status=1).stderr
        assert ("compile it with --tokenizer" in message) == has_cure


def test_tensors_past_4_gib(reciter, tmp_path):
    content = reciter.weights.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    for name in header.keys() - {"__metadata__"}:
        header[name]["data_offsets"] = [2**32 + offset for offset in header[name]["data_offsets"]]
    text = json.dumps(header).encode()
    path = tmp_path / "sparse"
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(2**32, os.SEEK_CUR)
        file.write(content[start:])
    assert reciter.run(*GENERATE, "--weights", path).stdout == RECITED


def test_weights_larger_than_the_staging_memory(compiled, tiny_model):
    """The embedding and the head take 20 MB each, so the upload comes back to its first slab."""
    folder = tiny_model(vocab_size=80_000)
    ids = [79_999, 3, 40_000]
    logits = compiled(folder, "--context", 64).simulated("--fast").score(ids, 0)
    models.Reference.of(folder, ids).check_logits(logits, 0)
