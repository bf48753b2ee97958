"""What only an x86 artifact does: threads, mapped weights, the processor check and the profile."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file, safe_open, save_file

from support.checks import assert_refused
from tools.common import models
from tools.common.programs import join_ids, run

CPU = ("--target", "cpu", "--context", 200)
GENERATE = ("generate", "--ids", "1,2,3", "--max-tokens", 5, "--temperature", 0)


@pytest.fixture(scope="module")
def native(compiled, tiny_model):
    return compiled(tiny_model(), *CPU)


@pytest.fixture(scope="module")
def portable(compiled, tiny_model):
    return compiled(tiny_model(), *CPU, "--cpu", "avx2", "--quant", "int4", "--group-size", 64)


def with_variables(**variables):
    return {"env": os.environ | {name: str(value) for name, value in variables.items()}}


def test_info_names_the_target(portable, ids_only):
    keys = ("target", "instruction_set", "quantization", "group_size")
    assert [portable.info()[key] for key in keys] == ["cpu", "avx2", "int4", 64]
    assert [ids_only.info()[key] for key in keys] == ["h100", "sm_90a", "none", None]


def test_no_thread_count_changes_a_bit(native, portable, tmp_path):
    ids = join_ids(models.random_ids(150))
    for artifact in (native, portable):
        files = set()
        for threads in (1, 2, 3, 17):
            flags = ("--prefill", 140, "--threads", threads, "--logits", tmp_path / "f.npy")
            run(artifact.path, "score", "--ids", ids, *flags)
            files.add((tmp_path / "f.npy").read_bytes())
        assert len(files) == 1


def test_the_default_threads_follow_the_affinity(native):
    one = {min(os.sched_getaffinity(0))}
    command = (native.path, "bench", "--prompt-tokens", 2, "--new-tokens", 2, "--json")
    result = run(*command, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert json.loads(result.stdout)["device"].endswith("(1 thread)")


def test_a_processor_without_the_instructions(compiled, tiny_model, portable):
    wide = compiled(tiny_model(), *CPU, "--cpu", "avx512")
    masked = with_variables(DIECAST_CPU_DISABLE="avx512,vnni,bf16")
    assert_refused(run(wide.path, *GENERATE, status=1, **masked), "AVX-512", "--cpu avx2")
    assert run(portable.path, *GENERATE, **masked).stdout == run(portable.path, *GENERATE).stdout

    masked = with_variables(DIECAST_CPU_DISABLE="avx2")
    assert_refused(run(portable.path, *GENERATE, status=1, **masked), "AVX2")
    assert "x86" in run(portable.path, "--help", **masked).stdout
    assert "avx2" in run(portable.path, "info", **masked).stdout
    masked = with_variables(DIECAST_CPU_DISABLE="sse9")
    assert_refused(run(portable.path, *GENERATE, status=1, **masked), "sse9")


def test_limits_of_the_process(native):
    assert_refused(run(native.path, *GENERATE, "--device", 1, status=1), "CPU")
    assert_refused(run(native.path, *GENERATE, "--kv-memory", "900T", status=1), "too little")
    for limit, word in [("-s 200", "ulimit -s"), ("-v 40000", "ulimit -v")]:
        script = f'ulimit {limit}; exec "$@"'
        command = ("sh", "-c", script, "sh", native.path, *GENERATE, "--threads", 1)
        assert_refused(run(*command, status=1), word)


def test_the_profile_counts_launches_and_no_step_is_wasted(compiled, script_model, tmp_path):
    artifact = compiled(script_model, *CPU)
    per_token = artifact.info()["launches_per_token"]
    path = tmp_path / "profile.json"
    # Prefill draws "ab"; "cd" takes one decode step, and the EOS token seven.
    for flags, steps in [(("--stop", "cd"), 1), ((), 7), (("--max-tokens", 3), 2)]:
        run(artifact.path, "generate", ">", ">", *flags, **with_variables(DIECAST_PROFILE=path))
        profile = json.loads(path.read_text())
        assert list(profile) == ["version", "decode", "prefill"]
        kernels = profile["decode"].values()
        assert sum(kernel["launches"] for kernel in kernels) == 2 * steps * per_token
        for kernel in kernels:
            # The clock counts whole nanoseconds. In seconds, a mean of equal times can round down.
            least, total = (round(kernel[key] * 1e9) for key in ("least_seconds", "seconds"))
            assert 0 < least * kernel["launches"] <= total


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-64, os.SEEK_END)
        file.write(bytes(64))


def rename_over(path):
    Path(f"{path}.new").write_text("other")
    Path(f"{path}.new").replace(path)


@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 0), overwrite, rename_over])
def test_weights_that_change_while_they_are_mapped(native, tmp_path, change):
    weights = Path(shutil.copy2(native.weights, tmp_path))
    line = json.dumps({"ids": [1, 2, 3], "max_tokens": 4, "temperature": 0}) + "\n"
    command = [native.path, "generate", "--prompts", "-", "--weights", weights, "--threads", "4"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdin.write(line)
        process.stdin.flush()
        first = process.stdout.readline()
        assert str(weights) in Path(f"/proc/{process.pid}/maps").read_text()
        change(weights)
        output, errors = process.communicate(line, timeout=600)
    if change is rename_over:
        assert (process.returncode, output) == (0, first)
    else:
        result = subprocess.CompletedProcess(command, process.returncode, output, errors)
        assert_refused(result, weights, "while in use")


def test_weights_that_were_saved_again_without_alignment(portable, tmp_path):
    with safe_open(portable.weights, "pt") as file:
        metadata = file.metadata()
    expected = run(portable.path, *GENERATE).stdout
    # Of two headers that differ by 8 bytes, at least one leaves the tensors off their alignment.
    for note in ("", "12345678"):
        save_file(load_file(portable.weights), tmp_path / "w", metadata | {"note": note})
        assert run(portable.path, *GENERATE, "--weights", tmp_path / "w").stdout == expected


@pytest.mark.parametrize("flags", [(), ("--quant", "int8", "--group-size", "channel")])
def test_random_weights_give_logits_of_the_expected_size(compiled, tiny_model, flags):
    config = tiny_model() / "config.json"
    logits = compiled(config, *CPU, "--random-weights", 1, *flags).score([1, 2, 3, 4], 2)
    # The head multiplies a normalised row by weights of standard deviation 0.024.
    assert np.std(logits) == pytest.approx(0.024 * models.TINY["hidden_size"] ** 0.5, rel=0.15)
