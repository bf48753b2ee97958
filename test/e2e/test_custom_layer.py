"""A hand-written layer, with functions that no back-end file has heard of, against NumPy."""

import shutil
from pathlib import Path

import numpy as np
import torch

from e2e.models import Reference, random_ids, write_tensors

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
