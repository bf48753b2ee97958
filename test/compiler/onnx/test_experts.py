"""MoE and QMoE, with attention sinks, as onnxruntime-genai writes them for gpt-oss."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from compiler.onnx import oracle
from compiler.onnx.graphs import Graph
from compiler.onnx.producers import genai_export
from tools.common.families import FAMILIES
from tools.common.models import Reference, relative_error
from tools.common.panels import read_matrices
from tools.common.prequantized import MXFP4, write_quantized

pytestmark = pytest.mark.long
FLAGS = ("--dtype", "f32", "--context", 128)


@pytest.fixture(scope="module")
def folder(tiny_model):
    return tiny_model(
        tokenizer=True, **FAMILIES["gpt_oss"] | {"sliding_window": 21, "intermediate_size": 128}
    )


def for_the_oracle(path):
    """Its ONNX Runtime lacks this attribute, which says only how a cache is kept."""
    graph = Graph.load(path)
    for node in graph.nodes("GroupQueryAttention"):
        graph.drop_attribute(node, "sliding_window_cache")
    return graph.save(path.with_name("older.onnx"))


@pytest.fixture(scope="module")
def in_floats(folder, tmp_path_factory):
    return genai_export(folder, tmp_path_factory.mktemp("moe"))


def test_moe(folder, in_floats, for_cpu, compiled, launches):
    assert Graph.load(in_floats).nodes("MoE")
    exact, original = (
        oracle.runtime_logits(for_the_oracle(in_floats)),
        Reference.of(folder, oracle.IDS),
    )
    oracle.check_exactly(for_cpu(in_floats, *FLAGS), exact)
    found = (
        compiled(in_floats, "--context", 128).simulated("--fast").score(oracle.IDS, oracle.PREFILL)
    )
    Reference(exact, exact + original.rough - original.exact, True).check_logits(
        found, oracle.PREFILL
    )
    assert launches(in_floats) == launches(folder)


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (8, 0)])
def test_qmoe_keeps_its_integers(folder, for_cpu, tmp_path, bits, block):
    stored = write_quantized(folder, tmp_path, MXFP4)[0]
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(folder / name, stored)
    path = genai_export(
        stored, tmp_path / "out", "int4", moe_quant_type=f"int{bits}", qmoe_block_size=block
    )
    artifact, graph = for_cpu(path, *FLAGS), Graph.load(path)
    tensors = {each.name: numpy_helper.to_array(each) for each in graph.graph.initializer}
    levels, scales = (tensors[graph.nodes("QMoE")[0].input[index]] for index in (5, 6))
    if bits == 4:
        levels = np.stack([levels % 16, levels // 16], axis=-1)
    groups = levels.reshape(*levels.shape[:2], -1, block or 128).astype(np.float32) - 2 ** (
        bits - 1
    )
    exact = (groups * scales.astype(np.float16).reshape(*groups.shape[:3], 1)).reshape(6, 128, 128)
    kept = [matrix.values for matrix in read_matrices(artifact.weights).values()]
    assert all(any(np.array_equal(values, expert) for values in kept) for expert in exact)
    errors = relative_error(
        artifact.score(oracle.IDS, oracle.PREFILL),
        oracle.runtime_logits(for_the_oracle(path)),
        axis=1,
    )
    # Both round activations to int8, each in its own way.
    assert np.median(errors) < 0.1


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [
        ("use_sparse_mixer", 1, "use_sparse_mixer"),
        ("activation_type", "relu", "swiglu"),
        ("k", 7, "takes 7 of 6 experts"),
    ],
)
def test_refusals(in_floats, refusal, tmp_path, attribute, value, words):
    graph = Graph.load(in_floats)
    graph.drop_attribute(node := graph.nodes("MoE")[0], attribute)
    node.attribute.append(onnx.helper.make_attribute(attribute, value))
    assert words in refusal(graph.save(tmp_path / "model.onnx"), "--context", 128)
