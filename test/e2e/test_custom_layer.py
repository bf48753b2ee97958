"""A hand-written layer, with functions that no back-end file has heard of, against NumPy."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tools.common.models import Reference, random_ids, write_tensors
from tools.common.programs import run

LAYER = Path(__file__).parent / "Inputs" / "custom-layer.mlir"
SHAPES = {"embedding": (90, 48), "gain": (48,), "up": (80, 48), "down": (48, 80), "head": (90, 48)}
SHAPES |= dict.fromkeys("qkvo", (48, 48))


def to_bf16(array):
    return torch.from_numpy(array).bfloat16().double().numpy()


def forward(weights, ids, keep):
    """`keep` rounds each tensor that a framework would hold in the model's type."""
    x = weights["embedding"][ids]
    normed = keep(keep(x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)) * weights["gain"])
    q, k, v = (keep(normed @ weights[name].T).reshape(-1, 3, 16) for name in "qkv")
    scores = keep(np.einsum("thd,shd->hts", q, k))
    powers = np.tril(np.exp(keep(scores / np.sqrt(1 + scores**2 / 9))))
    mixed = keep(np.einsum("hts,shd->thd", keep(powers / powers.sum(2, keepdims=True)), v))
    x = keep(x + keep(mixed.reshape(-1, 48) @ weights["o"].T))
    up = keep(x @ weights["up"].T)
    x = keep(x + keep(keep(up + np.sin(up) ** 2) @ weights["down"].T))
    return keep(x @ weights["head"].T)


def test_custom_layer(for_each_target, tmp_path):
    random = np.random.default_rng(0)
    weights = {
        name: to_bf16(random.normal(name == "gain", 0.15, shape)) for name, shape in SHAPES.items()
    }
    write_tensors(tmp_path, {name: torch.tensor(weights[name]).bfloat16() for name in weights})
    artifact = for_each_target(shutil.copy(LAYER, tmp_path), "--context", 128)
    ids = random_ids(76, 90)
    reference = Reference(forward(weights, ids, np.asarray), forward(weights, ids, to_bf16))
    reference.check_logits(artifact.score(ids, 70), 70)


def test_a_model_without_attention(for_each_target, tmp_path):
    (tmp_path / "bigram.mlir").write_text("""
        !table = tensor<90x48xbf16>
        func.func @forward(%ids: tensor<?xi32>) -> tensor<?x90xf32> {
          %table = llm.weight "table" : !table
          %x = llm.gather %table, %ids : (!table, tensor<?xi32>) -> tensor<?x48xf32>
          %logits = llm.matmul %x, %table : (tensor<?x48xf32>, !table) -> tensor<?x90xf32>
          return %logits : tensor<?x90xf32>
        }""")
    table = np.random.default_rng(0).integers(-4, 5, (90, 48)).astype(np.float32)
    write_tensors(tmp_path, {"table": torch.tensor(table).bfloat16()})
    ids = random_ids(9, 90)
    logits = for_each_target(tmp_path / "bigram.mlir", "--context", 128).score(ids, 5)
    np.testing.assert_array_equal(logits, table[ids] @ table.T)


def rowwise(for_each_target, folder, body, table):
    """The logits of a model that applies `body` to rows of an f32 table, for each row in turn."""
    rows, columns = table.shape
    (folder / "rows.mlir").write_text(f"""
        !table = tensor<{rows}x{columns}xf32>
        !rows = tensor<?x{columns}xf32>
        func.func @forward(%ids: tensor<?xi32>) -> !rows {{
          %table = llm.weight "table" : !table
          %x = llm.gather %table, %ids : (!table, tensor<?xi32>) -> !rows
          {body}
          return %result : !rows
        }}""")
    write_tensors(folder, {"table": torch.tensor(table)})
    return for_each_target(folder / "rows.mlir", "--context", rows).score(range(rows), rows - 3)


def test_powers_and_logarithms(for_each_target, tmp_path):
    body = """
        %first = llm.slice %x from 0 : !rows to tensor<?x4xf32>
        %second = llm.slice %x from 4 : !rows to tensor<?x4xf32>
        %third = llm.slice %x from 8 : !rows to tensor<?x4xf32>
        %power = math.powf %first, %second : tensor<?x4xf32>
        %size = math.absf %third : tensor<?x4xf32>
        %log = math.log10 %size : tensor<?x4xf32>
        %area = math.asinh %third : tensor<?x4xf32>
        %both = llm.concat %power, %log : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x8xf32>
        %result = llm.concat %both, %area : (tensor<?x8xf32>, tensor<?x4xf32>) -> !rows"""
    random = np.random.default_rng(0)
    base, exponent = random.uniform(0.1, 9, (12, 4)), random.uniform(-4, 4, (12, 4))
    base[:2], exponent[:2] = [[-2, -2, -3, -1], [0, 0, 1, -5]], [[3, 4, -1, 7], [0, 2.5, 9, 0]]
    third = np.geomspace(1e-20, 1e30, 48).reshape(12, 4) * [1, -1, 1, -1]
    table = np.hstack([base, exponent, third]).astype(np.float32)
    expected = np.hstack([base**exponent, np.log10(abs(third)), np.arcsinh(third)])
    np.testing.assert_allclose(rowwise(for_each_target, tmp_path, body, table), expected, 1e-5)


def test_the_error_function(for_each_target, tmp_path):
    table = (np.geomspace(1e-6, 30, 256) * np.tile([1, -1], 128)).reshape(16, 16).astype(np.float32)
    found = rowwise(for_each_target, tmp_path, "%result = math.erf %x : !rows", table)
    np.testing.assert_allclose(found, torch.erf(torch.tensor(table).double()), 5e-6)


@pytest.mark.parametrize("order", ["", "interleaved"])
def test_rope_of_a_part_of_each_head(for_each_target, tmp_path, order):
    body = f"""
        %heads = llm.reshape %x : !rows to tensor<?x2x8xf32>
        %frequencies = arith.constant dense<[1.0, 0.5, 0.25]> : tensor<3xf32>
        %turned = llm.rope %heads, %frequencies {order} : tensor<?x2x8xf32>, tensor<3xf32>
        %result = llm.reshape %turned : tensor<?x2x8xf32> to !rows"""
    table = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    heads = table.reshape(16, 2, 8).copy()
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if order else ([0, 1, 2], [3, 4, 5])
    angles = np.arange(16)[:, None, None] * [1, 0.5, 0.25]
    turned = (heads[..., real] + 1j * heads[..., imaginary]) * np.exp(1j * angles)
    heads[..., real], heads[..., imaginary] = turned.real, turned.imag
    found = rowwise(for_each_target, tmp_path, body, table)
    np.testing.assert_allclose(found, heads.reshape(16, 16), atol=1e-5)


def test_the_head_beside_an_adapter_stays_int8(diecast, tmp_path):
    """The graph states no roles, and its last matmul is not the head."""
    (tmp_path / "adapter.mlir").write_text("""
        !hidden = tensor<?x64xf32>
        !logits = tensor<?x90xf32>
        func.func @forward(%ids: tensor<?xi32>) -> !logits {
          %table = llm.weight "table" : tensor<90x64xbf16>
          %down = llm.weight "down" : tensor<32x64xbf16>
          %up = llm.weight "up" : tensor<90x32xbf16>
          %x = llm.gather %table, %ids : (tensor<90x64xbf16>, tensor<?xi32>) -> !hidden
          %own = llm.matmul %x, %table : (!hidden, tensor<90x64xbf16>) -> !logits
          %low = llm.matmul %x, %down : (!hidden, tensor<32x64xbf16>) -> tensor<?x32xf32>
          %added = llm.matmul %low, %up : (tensor<?x32xf32>, tensor<90x32xbf16>) -> !logits
          %logits = arith.addf %own, %added : !logits
          return %logits : !logits
        }""")
    flags = (
        "--random-weights",
        0,
        "--quant",
        "int4",
        "--group-size",
        32,
        "--stop-after",
        "llm-quantize",
        "-o",
        "-",
    )
    text = run(diecast, "compile", tmp_path / "adapter.mlir", *flags).stdout
    formats = dict(re.findall(r'llm.weight "(\w+)".*quantized<(\w+)', text))
    assert formats == {"table": "int8", "down": "int4", "up": "int4"}
