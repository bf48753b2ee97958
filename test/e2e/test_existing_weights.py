"""`compile --weights`: a new executable for a weights file that exists."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from e2e.test_stored_formats import MODEL, STORED
from support.checks import assert_refused
from tools.common import models
from tools.common.prequantized import AWQ, FP8, GPTQ, write_quantized
from tools.common.programs import run

IDS = models.random_ids(9, 64)
CPU = ("--target", "cpu")


def without_checkpoint(folder, tmp_path):
    bare = shutil.ignore_patterns("*.safetensors")
    return shutil.copytree(folder, tmp_path / "bare", ignore=bare)


def rebuild(diecast, artifact, model, weights, path, *flags):
    """The executable for `weights`, which is run as `artifact` is."""
    notes = run(diecast, "compile", model, "--weights", weights, "-o", path, *flags).stderr
    assert "packed" not in notes
    return replace(artifact, path=path)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, (*CPU, "--dtype", "f32")),
        ({"tie_word_embeddings": True}, (*CPU, "--quant", "int4", "--dtype", "f16")),
        ({"family": "gpt2"}, (*CPU, "--quant", "int8", "--group-size", "channel")),
        ({"tie_word_embeddings": True}, ("--quant", "fp8")),
    ],
    ids=["f32", "int4", "int8", "fp8"],
)
def test_another_batch_and_context(diecast, compiled, tiny_model, tmp_path, settings, flags):
    folder = tiny_model(**settings)
    first = compiled(folder, "--context", 16, *flags).simulated("--fast")
    before = first.weights.stat()
    shape = ("--context", 24, "--batch", 2)
    model = without_checkpoint(folder, tmp_path)
    second = rebuild(diecast, first, model, first.weights, tmp_path / "out", *shape)
    packed = compiled(folder, *shape, *flags).simulated("--fast")
    assert second.info() | {"model": "", "source": ""} == packed.info() | {
        "model": "",
        "source": "",
    }
    np.testing.assert_array_equal(second.score(IDS, 5), packed.score(IDS, 5))
    assert second.weights.samefile(first.weights)
    assert first.weights.stat().st_mtime_ns == before.st_mtime_ns


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("v*/*.weights")), ids=lambda path: path.parent.name + path.stem
)
def test_every_released_file(diecast, compiled, tmp_path, path):
    target, format = path.stem.split("-")
    shape = ("--context", 16, *["--tokenizer", STORED / "tokenizer"] * (format == "text"))
    quantized = {"int4": ("--quant", "int4", "--group-size", 32), "mixed": ("--quant", "int4")}
    flags = ("--target", target, *shape, *quantized.get(format, ()))
    if config := {"gptq": GPTQ, "awq": AWQ, "fp8": FP8}.get(format):
        model = source = write_quantized(MODEL, tmp_path, config)[0]
    else:
        model, source = without_checkpoint(MODEL, tmp_path), MODEL
    packed = compiled(source, *flags).simulated("--fast")
    rebuilt = rebuild(diecast, packed, model, path, tmp_path / "out", *shape)
    np.testing.assert_array_equal(rebuilt.score(IDS, 5), packed.score(IDS, 5, "--weights", path))


def test_version_1_does_not_say_the_type_of_its_records(diecast, compiled, tiny_model, tmp_path):
    folder = tiny_model(tie_word_embeddings=True)
    first = compiled(folder, "--context", 16, "--quant", "fp8", "--dtype", "f16")
    with safe_open(first.weights, "pt") as file:
        metadata = file.metadata() | {"diecast.version": "1"}
    del metadata["diecast.dtype"]
    save_file(load_file(first.weights), tmp_path / "old", metadata)
    second = rebuild(diecast, first, folder, tmp_path / "old", tmp_path / "out", "--context", 16)
    assert len(second.simulated("--fast").greedy(IDS, 2)) == 2


def test_a_head_that_is_not_tied_after_all(diecast, for_cpu, own_model, tmp_path):
    folder = own_model()
    models.edit_json(folder / "config.json", tie_word_embeddings=True)
    first = for_cpu(folder, "--context", 16)
    model = without_checkpoint(folder, tmp_path)
    second = rebuild(diecast, first, model, first.weights, tmp_path / "out", "--context", 16)
    np.testing.assert_array_equal(second.score(IDS, 5), first.score(IDS, 5))


def test_in_place_and_refusals(diecast, tiny_model, tmp_path):
    out, weights = tmp_path / "out", tmp_path / "out.weights"
    run(diecast, "compile", tiny_model(), "-o", out, *CPU, "--quant", "int4", "--context", 16)
    content = weights.read_bytes()
    run(diecast, "compile", tiny_model(), "-o", out, "--weights", weights, "--quant", "int4")
    program = out.read_bytes()
    (tmp_path / "taken.weights").write_text("mine")
    cases = [
        (tiny_model(intermediate_size=200), (), "tensor layout, numeric configuration"),
        (tiny_model(), ("--target", "h100"), "--target cpu"),
        (tiny_model(), ("--dtype", "f32"), "--dtype bf16"),
        (tiny_model(), ("--quant", "int8"), "int4 with more bits"),
        (tiny_model(), ("--tokenizer", STORED / "tokenizer"), "add --tokenizer with the folder of"),
        (tiny_model(), ("--random-weights", 0), "--random-weights"),
        (tiny_model(), ("-o", weights), "would overwrite"),
        (tiny_model(), ("-o", tmp_path / "taken"), "remove it"),
        (tiny_model(), ("--weights", tiny_model() / "model.safetensors"), "did not write"),
    ]
    for model, changes, words in cases:
        options = {"-o": out, "--weights": weights} | dict([changes] if changes else [])
        flags = [word for pair in options.items() for word in pair]
        assert_refused(run(diecast, "compile", model, *flags, status=1), words)
    assert (out.read_bytes(), weights.read_bytes()) == (program, content)
    assert (tmp_path / "taken.weights").read_text() == "mine"
