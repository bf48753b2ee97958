"""ONNX models as files: external data, their neighbours, damage, and what an import costs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from safetensors import safe_open

from compiler.onnx import oracle
from compiler.onnx.graphs import Decoder, Graph, grouped
from tools.common import models
from tools.common.programs import Artifact, run

EXTERNAL = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
IMPORT_ONLY = ("--stop-after", "import", "-o", "-")


@pytest.fixture
def llama(exported):
    return Graph.load(exported("llama"))


def fingerprints(artifact):
    with safe_open(artifact.weights, "np") as file:
        return {key: file.metadata()[f"diecast.{key}"] for key in ("config", "layout")}


def test_a_hub_cache_with_the_model_in_a_subfolder(llama, exported, source, for_cpu, tmp_path):
    llama.save(tmp_path / "blobs" / "model.onnx", **EXTERNAL)
    snapshot = tmp_path / "a modèl"
    shutil.copytree(source("llama"), snapshot, ignore=shutil.ignore_patterns("*.safetensors"))
    (snapshot / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    (snapshot / "onnx").mkdir()
    for index, name in enumerate(["model.onnx", "model.onnx_data"]):
        (snapshot / "onnx" / name).symlink_to(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / str(index))
        )
    artifact = for_cpu(snapshot / "onnx" / "model.onnx", "--dtype", "f32")
    oracle.check_exactly(artifact, oracle.runtime_logits(exported("llama")))
    info = artifact.info()
    assert (info["model"], info["family"], info["tokenizer"]) == ("a modèl", "onnx", True)
    assert (info["context"], info["eos_ids"]) == (128, [7, 9, models.END_OF_TEXT])
    assert (info["layers"], info["heads"], info["kv_heads"]) == (2, 4, 2)


@pytest.mark.long
def test_fine_tunes_swap_weights(llama, exported, for_cpu, tmp_path):
    """The twin has its numbers in lists, and not as raw bytes."""
    for tensor in llama.graph.initializer:
        values = numpy_helper.to_array(tensor) * 0.9
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, values.shape, values))
    twin = llama.save(tmp_path / "twin.onnx")
    weights = for_cpu(twin, "--dtype", "f32", "--context", 80).weights
    found = for_cpu(exported("llama"), "--dtype", "f32", "--context", 128).score(
        oracle.IDS, oracle.PREFILL, "--weights", weights
    )
    assert models.relative_error(found, oracle.runtime_logits(twin)) < 1e-4


def test_fingerprints(for_cpu, tmp_path):
    def of(name, **tables):
        path = Decoder(grouped(True, tables)).save(tmp_path / f"{name}.onnx")
        return fingerprints(for_cpu(path, "--context", 128))

    # Weights files hold these, so no later version may compute others.
    assert of("usual") == {
        "config": "338359140fa5be4b683d11286286b993",
        "layout": "2c752c7427bf97ecb90a479ad196d6b7",
    }
    assert of("louder", amplitude=1.5)["config"] != of("usual")["config"]


def test_run_notices_external_data(llama, diecast, tmp_path):
    path = llama.save(tmp_path / "model.onnx", **EXTERNAL)
    words = ("run", path, "--ids", "1,2", "--context", 64, "--temperature", 0, "--max-tokens", 6)
    environment = os.environ | {"DIECAST_CACHE": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    first, second = (run(diecast, *words, "--json", env=environment) for _ in range(2))
    assert "compiled in" in first.stderr
    assert "compiled in" not in second.stderr
    data = tmp_path / "model.onnx_data"
    (-np.fromfile(data, np.float32)[::-1]).tofile(data)
    assert run(diecast, *words, "--json", env=environment).stdout != first.stdout


def test_external_data_is_never_overwritten(llama, diecast, tmp_path):
    path = llama.save(tmp_path / "model.onnx", **EXTERNAL)
    result = run(diecast, "compile", path, "-o", tmp_path / "model.onnx_data", status=1)
    assert "would overwrite the model's own" in result.stderr


def test_the_context_ends_with_the_table_of_positions(exported, diecast, refusal):
    result = run(diecast, "compile", exported("gpt2", attention="sdpa"), *IMPORT_ONLY)
    assert "the context is capped at 128" in result.stderr
    found = refusal(exported("gpt2", attention="sdpa"), "--context", 129)
    assert "--context 129 is more than the 128 positions" in found


def test_a_short_table_hides_no_other_fault(exported, refusal, tmp_path):
    model = onnx.load(exported("gpt2", attention="sdpa"))
    node = next(node for node in model.graph.node if node.op_type == "Tanh")
    node.op_type = "Softmax"
    node.attribute.append(onnx.helper.make_attribute("axis", 1))
    onnx.save(model, tmp_path / "model.onnx")
    assert node.name in refusal(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../model.onnx_data", "must lie in the model's folder"),
        ("location", "{folder}/model.onnx_data", "must lie in the model's folder"),
        ("location", "gone.data", "gone.data"),
        ("offset", str(2**64 - 4), "lies past the end"),
        ("offset", "-1", "is no number"),
        ("length", "12", "has 12 bytes"),
    ],
)
def test_bad_external_data(llama, refusal, tmp_path, key, value, message):
    path = llama.save(tmp_path / "model.onnx", **EXTERNAL)
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.initializer[0]
    next(each for each in tensor.external_data if each.key == key).value = value.format(
        folder=tmp_path
    )
    path.write_bytes(model.SerializeToString())
    found = refusal(path)
    assert message in found
    assert tensor.name in found


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: b"", "not an ONNX model"),
        (lambda whole: whole[: len(whole) // 2], "cut short"),
        (lambda whole: b"<html>Not found</html>", "not an ONNX model"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "LFS"),
    ],
)
def test_damaged_files(exported, refusal, tmp_path, damage, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(damage(exported("llama").read_bytes()))
    assert message in refusal(path)


def nest(graph: Graph):
    inner = helper.make_graph([], "inner", [], [])
    for _ in range(10):
        inner = helper.make_graph([helper.make_node("If", [], [], then_branch=inner)], "", [], [])
    graph.graph.node.extend(inner.node)


def chain(graph: Graph):
    add = graph.maker(graph.nodes("Sqrt")[0].input[0])
    for _ in range(1000):
        add.input[1] = graph.add("Abs", add.input[1])


def chain_of_activations(graph: Graph):
    def lengthen(x):
        for _ in range(6000):
            x = graph.add("Tanh", x)
        return x

    graph.after(graph.maker("logits"), lengthen)


def set_field(message, **values):
    for name, value in values.items():
        setattr(message, name, value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: set_field(g.model.opset_import[0], version=9), "its opset is 9"),
        (lambda g: set_field(g.graph.input[1], name="pixel_values"), "the input 'pixel_values'"),
        (
            lambda g: set_field(g.graph.input[0].type.tensor_type.shape.dim[1], dim_value=8),
            "with dynamic axes",
        ),
        (lambda g: g.graph.output.pop(0), "no output with a logit"),
        (lambda g: g.nodes("Neg")[0].input.insert(0, "logits"), "a cycle"),
        (lambda g: g.graph.initializer[0].dims.extend([2**40, 2**40]), "impossible shape"),
        (lambda g: g.graph.initializer[0].dims.extend([1] * 8), "the limit is 8"),
        (nest, "nest more than 8 deep"),
        (chain, "a chain of more than 400"),
        (chain_of_activations, "a chain of more than 5000"),
    ],
)
def test_graphs_that_are_no_decoders(llama, refusal, tmp_path, edit, message):
    edit(llama)
    assert message in refusal(llama.save(tmp_path / "model.onnx"))


def test_check(exported, diecast):
    assert "compiles for the H100" in run(diecast, "check", exported("llama")).stdout


@pytest.mark.long
def test_a_large_export_needs_little_heap(diecast, tmp_path):
    """The head and the embedding have 1 GiB each, in a sparse file that is nearly all zeros."""
    graph = Decoder(grouped(tables={}))
    small = graph.save(tmp_path / "small.onnx")
    vocabulary, kept = 2**22, Decoder.VOCABULARY
    with open(tmp_path / "model.onnx_data", "wb") as data:
        for index, tensor in enumerate(t for t in graph.graph.initializer if kept in t.dims):
            values = numpy_helper.to_array(tensor)
            tensor.dims[:] = [vocabulary if size == kept else size for size in tensor.dims]
            start = 3 + index * 2**30
            for row, numbers in enumerate(values):
                data.seek(start + 4 * row * tensor.dims[1])
                data.write(numbers.tobytes())
            onnx.external_data_helper.set_external_data(tensor, "model.onnx_data", start, 2**30)
            tensor.ClearField("raw_data")
        data.truncate(3 + 2**31)
    path, output = tmp_path / "model.onnx", tmp_path / "out"
    path.write_bytes(graph.model.SerializeToString())

    flags = ("--target", "cpu", "--dtype", "f32", "--context", "8")
    # A child's peak starts at the size of its parent, so a small one stands between.
    measure = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    command = (sys.executable, "-c", measure, diecast, "compile", path, "-o", output, *flags)
    assert int(subprocess.check_output(command)) < 2**20
    found = Artifact(output, None).score(oracle.IDS[:3], 2)
    exact = oracle.runtime_logits(small, oracle.IDS[:3], 2)
    assert models.relative_error(found[:, :kept], exact) < 1e-4
    assert not found[:, kept:].any()
    output.with_suffix(".weights").unlink()
