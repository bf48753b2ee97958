"""`--quant int4` without a group size, which mixes formats, and `--calibrate`."""

import json

import numpy as np
import pytest
import tokenizers

from e2e.test_cpu_quantized import with_int8_activations
from support.checks import assert_refused
from support.marks import long
from tools.common import models
from tools.common.accuracy import VARIANTS, check, sizes
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.dequantized import write_dequantized
from tools.common.families import FAMILIES
from tools.common.panels import read_matrices
from tools.common.programs import run

INT4 = ("--quant", "int4", "--context", 128)
# No depth is whole groups, and its attention is small enough for two more bits.
AWKWARD = VARIANTS["biases"] | {"hidden_size": 150, "intermediate_size": 1001, "head_dim": 16}


@pytest.mark.parametrize("cpu", ["avx2", "avx512+vnni", long("avx2+vnni"), long("avx512")])
def test_x86_kernels(tiny_model, for_cpu, tmp_path, cpu):
    artifact = for_cpu(folder := tiny_model(**AWKWARD), *INT4, cpu=cpu)
    folder = write_dequantized(folder, artifact.weights, tmp_path / "dequantized")
    for length in (3, 70):
        check(artifact, folder, length, 12, with_int8_activations)


@pytest.mark.parametrize("dtype", ["bfloat16", long("float16")])
def test_h100_kernels_on_the_same_numbers(tiny_model, compiled, for_cpu, tmp_path, dtype):
    artifact = compiled(folder := tiny_model(**AWKWARD, dtype=dtype), *INT4)
    on_x86 = read_matrices(for_cpu(folder, *INT4, cpu="avx2").weights)
    for name, matrix in read_matrices(artifact.weights).items():
        np.testing.assert_array_equal(matrix.values, on_x86[name].values, name)
    folder = write_dequantized(folder, artifact.weights, tmp_path / "dequantized")
    for length in (9, 70):
        check(artifact, folder, length, 3)


def test_each_bit_halves_the_error(tiny_model, for_cpu):
    """The best even grid for a normal distribution leaves 0.107 at four bits (Max, 1960). One for
    each group does better."""
    stored = models.read_tensors(folder := tiny_model(**AWKWARD))
    matrices = read_matrices(for_cpu(folder, *INT4, cpu="avx2").weights)
    assert {matrix.elements for matrix in matrices.values()} == {"int4", "int5", "int6"}
    for name, matrix in matrices.items():
        error = models.relative_error(matrix.values, stored[name].float().numpy())
        assert error < 0.08 * 2 ** (4 - int(matrix.elements[3:])), name


@pytest.mark.parametrize("size", [long(1e-3), 0.0, long(1e3)])
def test_groups_of_one_sign_of_one_value_and_of_any_size(own_model, for_cpu, size):
    tensors, name = models.read_tensors(folder := own_model()), "model.layers.0.mlp.up_proj.weight"
    weights = tensors[name]
    weights[0], weights[1], weights[2], weights[3, 32:] = (
        weights[0].abs(),
        -weights[1].abs(),
        0.25,
        0,
    )
    weights[4:] *= size
    models.write_tensors(folder, tensors)
    found, exact = (
        read_matrices(for_cpu(folder, *INT4).weights)[name].values,
        weights.float().numpy(),
    )
    assert (np.linalg.norm(found - exact, axis=1) <= 0.12 * np.linalg.norm(exact, axis=1)).all()
    assert not found[3, 32:].any()


def error_on_text(artifact, folder):
    text = PERPLEXITY_TEXT.with_name("shapes.py").read_text()[:120]
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return np.median(
        models.relative_error(artifact.score(ids, 100), models.logits_of(folder, ids), axis=1)
    )


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        (FAMILIES["mixtral"], ()),
        long(sizes(150, 1200, 320, heads=2, kv_heads=1, head=64), ("--group-size", "channel")),
        long(FAMILIES["qwen3_5"], ("--group-size", 128)),
        long(FAMILIES["gpt2"], ()),
        long(FAMILIES["gemma4_small"], ()),
    ],
    ids=["experts", "channel", "deltanet", "gpt2", "gemma4"],
)
def test_calibration_lowers_the_error_on_another_text(tiny_model, for_cpu, settings, flags):
    folder = tiny_model(tokenizer=True, **settings)
    plain, calibrated = (
        for_cpu(folder, *INT4, *flags, *more) for more in ((), ("--calibrate", PERPLEXITY_TEXT))
    )
    assert error_on_text(calibrated, folder) < 0.9 * error_on_text(plain, folder)
    ids = [1, 2, 3]
    np.testing.assert_array_equal(
        plain.score(ids, 2, "--weights", calibrated.weights), calibrated.score(ids, 2)
    )


@pytest.mark.long
def test_a_model_with_no_tokenizer_writes_its_own_text_for_either_target(
    tiny_model, compiled, for_cpu
):
    flags = (tiny_model(), *INT4, "--calibrate")
    on_h100 = compiled(*flags, "--kv-dtype", "fp8")
    h100, x86, plain = (
        read_matrices(each.weights) for each in (on_h100, for_cpu(*flags), for_cpu(*flags[:-1]))
    )
    for name, matrix in h100.items():
        np.testing.assert_array_equal(matrix.values, x86[name].values, name)
        assert np.array_equal(matrix.values, plain[name].values) == ("embed_tokens" in name)
    assert sorted(path.name for path in on_h100.path.parent.iterdir()) == ["out", "out.weights"]


@pytest.mark.long
def test_a_pretrained_model(smollm2, for_cpu):
    flags, text = ("--context", 512), PERPLEXITY_TEXT.parents[1] / "bench/story.txt"
    against = ("--text", text, "--against", for_cpu(smollm2, *flags).path, "--json")
    uniform, mixed, calibrated = (
        json.loads(
            for_cpu(smollm2, *flags, "--quant", "int4", *more).run("score", *against).stdout
        )["kl_divergence"]
        for more in (("--group-size", 32), (), ("--calibrate",))
    )
    assert mixed < 0.7 * uniform and calibrated < 0.7 * mixed


@pytest.mark.parametrize(
    ("flags", "content", "words"),
    [
        ("", b"a" * 300, "add --quant int4 or int8"),
        ("--quant fp8", b"a" * 300, "add --quant int4 or int8"),
        ("--quant int4 --random-weights 0", b"a" * 300, "with --random-weights none is"),
        ("--quant int4", b"short", "has 5 tokens, and at least 256"),
        ("--quant int4", b"GGUF\3\0\0\0" * 99, "is not text"),
        ("--quant int4", None, "cannot read"),
    ],
    ids=["no-quant", "fp8", "random", "short", "binary", "missing"],
)
def test_refusals(tiny_model, diecast, tmp_path, flags, content, words):
    if content:
        (tmp_path / "text").write_bytes(content)
    given = (tiny_model(tokenizer=True), *flags.split(), "--calibrate", tmp_path / "text")
    assert_refused(run(diecast, "compile", *given, "-o", tmp_path / "out", status=1), words)
