"""What a quantized H100 artifact is held to: transformers on the weights that its file holds."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from .models import Oracle, Reference, load, read_tensors, write_tensors
from .panels import read_matrices

# From this many tokens in a chunk, fp8 matmuls round their input too.
ROUNDED_FROM = 33


def write_dequantized(folder: Path, weights: Path, destination: Path) -> Path:
    """A copy of the checkpoint, with what the weights file's matrices stand for."""
    tensors = {name: tensor.float() for name, tensor in read_tensors(folder).items()}
    for name, matrix in read_matrices(weights).items():
        values = torch.tensor(matrix.values, dtype=torch.float32).contiguous()
        if view := re.fullmatch(r"(.*)\[(\d+):(\d+)(?:%(\d+))?]", name):
            # The matrix is some rows of a tensor, or some of each period of its rows.
            whole = tensors[view[1]]
            places = torch.arange(len(whole)) % int(view[4] or len(whole))
            whole[(int(view[2]) <= places) & (places < int(view[3]))] = values
        else:
            tensors[name] = values
    write_tensors(shutil.copytree(folder, destination), tensors)
    return Path(destination)


def round_to_scaled_e4m3(values: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return ((values / scales).to(torch.float8_e4m3fn).float() * scales).to(values.dtype)


def round_to_e4m3(values: torch.Tensor) -> torch.Tensor:
    scales = values.abs().amax(-1, keepdim=True).float().clamp(min=1e-30) / 448
    return round_to_scaled_e4m3(values, scales)


@contextmanager
def rounding_activations(model: torch.nn.Module) -> Iterator[None]:
    """Each token's input to a layer's matmuls becomes e4m3."""
    hooks = [
        module.register_forward_pre_hook(lambda _, inputs: round_to_e4m3(inputs[0]))
        for module in model.model.layers.modules()
        if isinstance(module, torch.nn.Linear)
    ]
    yield
    for hook in hooks:
        hook.remove()


def with_e4m3_activations(folder: Path, ids: Sequence[int]) -> Reference:
    """The rough logits are those of bf16, with that rounding."""
    with rounding_activations(load(folder, torch.bfloat16)):
        return Reference.of(folder, ids)


def reference_for(quant: str, length: int) -> Oracle:
    return with_e4m3_activations if quant == "fp8" and length >= ROUNDED_FROM else Reference.of
