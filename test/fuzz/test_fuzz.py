"""Runs each libFuzzer program for a while, under the sanitizers."""

import os
import re
import subprocess

import pytest

from fuzz.seeds import SEEDS

SECONDS = int(os.environ.get("DIECAST_FUZZ_SECONDS", "45"))


@pytest.mark.long
@pytest.mark.parametrize("name", SEEDS)
def test_fuzzer(name, diecast, tmp_path):
    fuzzer = diecast.parents[1] / "fuzz" / "bin" / f"fuzz-{name}"
    assert fuzzer.exists(), f"{fuzzer} is built by ./dev test --long"
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for index, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{index}").write_bytes(seed)

    options = [f"-max_total_time={SECONDS}", "-seed=1", "-timeout=60", "-rss_limit_mb=2048"]
    # libFuzzer limits its peak memory, and a child's peak starts at the size of its parent. This
    # process may have held whole models, so a small one stands between.
    result = subprocess.run(
        [
            "timeout",
            "--foreground",
            str(SECONDS + 600),
            fuzzer,
            corpus,
            *options,
            f"-artifact_prefix={tmp_path}/",
        ],
        env=os.environ | {"TMPDIR": str(tmp_path), "UBSAN_OPTIONS": "print_stacktrace=1"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stderr[-6000:]
    # A fuzzer that reaches nothing beyond its seeds is not instrumented, or not getting in.
    first, last = re.findall(r"(?:INITED|DONE) +cov: (\d+)", result.stderr)
    print(f"{name}: from {first} to {last} edges;", result.stderr.splitlines()[-1])
    assert int(last) > int(first)
