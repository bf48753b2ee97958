"""Files that each version of a format wrote must go on working. See test/data/README.md."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tools.common.models import Reference, random_ids
from tools.common.schedules import read_schedules

STORED = Path(__file__).resolve().parents[1] / "data" / "stored"
MODEL = STORED / "model"
IDS = random_ids(9, 64)
INT4 = ("--context", 16, "--quant", "int4", "--group-size", 32)


def versions(name: str):
    paths = sorted(STORED.glob(f"v*/{name}"))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.parent.name)


@versions("h100-bf16.weights")
def test_plain_weights(compiled, path):
    logits = compiled(MODEL, "--context", 16).simulated("--fast").score(IDS, 5, "--weights", path)
    Reference.of(MODEL, IDS).check_logits(logits, 5)


@versions("cpu-int4.weights")
def test_quantized_weights(for_cpu, path):
    artifact = for_cpu(MODEL, *INT4, cpu="avx2")
    np.testing.assert_array_equal(artifact.score(IDS, 5, "--weights", path), artifact.score(IDS, 5))


@versions("cpu-text.weights")
def test_fingerprints_of_a_tokenizer_and_a_template(for_cpu, path):
    artifact = for_cpu(MODEL, "--context", 16, "--tokenizer", STORED / "tokenizer")
    np.testing.assert_array_equal(artifact.score(IDS, 5, "--weights", path), artifact.score(IDS, 5))


@versions("tuning.json")
def test_tuning(for_cpu, path):
    plain, tuned = (for_cpu(MODEL, *INT4, *more, cpu="avx2") for more in ((), ("--tuning", path)))
    assert plain.path.read_bytes() != tuned.path.read_bytes()
    np.testing.assert_array_equal(plain.score(IDS, 5), tuned.score(IDS, 5))


@versions("h100-int4.weights")
def test_records(compiled, path):
    artifact = compiled(MODEL, *INT4).simulated("--fast")
    np.testing.assert_array_equal(artifact.score(IDS, 5, "--weights", path), artifact.score(IDS, 5))


@versions("h100-tuning.json")
def test_every_schedule_of_an_h100_tuning_is_used(diecast, path):
    model = (MODEL, "--context", 64, "--sms", 2, "--candidate", 1)
    stored = json.loads(path.read_text())["schedules"]["h100/2 bf16"]
    # Version 1 named the steps by their kind.
    stored = {re.sub("^(decode|chunk)", "step", name): fields for name, fields in stored.items()}
    assert read_schedules(diecast, *model, "--tuning", path) == stored
    assert read_schedules(diecast, *model) != stored


@pytest.mark.parametrize("path", sorted(STORED.glob("v*/*-mixed.weights")), ids=lambda p: p.stem)
def test_mixed_weights(compiled, path):
    flags = ("--target", path.stem.split("-")[0], "--context", 16, "--quant", "int4")
    artifact = compiled(MODEL, *flags).simulated("--fast")
    np.testing.assert_array_equal(artifact.score(IDS, 5, "--weights", path), artifact.score(IDS, 5))
