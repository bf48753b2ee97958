"""Exports by the real tools match ONNX Runtime, and fuse as their checkpoints do."""

import onnx
import pytest
import tokenizers
import torch

from compiler.onnx import oracle
from compiler.onnx.conftest import MODELS
from compiler.onnx.graphs import Graph
from compiler.onnx.producers import Keep, genai_export, offline, optimum_export, torch_export
from support.extras import python_with
from support.marks import long
from tools.common.models import Reference, load, write_tokenizer
from tools.common.programs import run

FALCONS = [name for name in MODELS if name.startswith("falcon")]
DESCRIBED = ["llama", "tied", "mistral", "qwen2", "qwen3", "phi3", "gemma2", "gpt2", *FALCONS]
MERGE = """
import sys
from optimum.onnx import merge_decoders
merge_decoders(*sys.argv[1:3], save_path=sys.argv[3], strict=False)
"""


def quick_among(names, *quick):
    return [name if name in quick else long(name) for name in names]


def shapes_of(kernels):
    return sorted(name.rpartition("_")[0] for name in kernels)


@pytest.fixture
def check(source, matches_runtime, launches):
    def check_export(name, path):
        matches_runtime(path)
        if name in FALCONS:
            # Its two branches are added in the other order, and so their last matmuls are swapped.
            assert shapes_of(launches(path)) == shapes_of(launches(source(name)))
        elif name in DESCRIBED:
            assert launches(path) == launches(source(name))

    return check_export


@pytest.mark.parametrize("name", quick_among(MODELS, "llama", "falcon", "falcon40b"))
def test_torchscript(exported, check, name):
    check(name, exported(name))


@pytest.mark.parametrize("name", quick_among([*DESCRIBED, "neox", "opt"], "gpt2"))
def test_torchscript_with_fused_attention(exported, check, name):
    check(name, exported(name, attention="sdpa"))


@pytest.mark.long
@pytest.mark.parametrize("name", ["llama", "gpt2"])
@pytest.mark.parametrize(
    "options", [{"opset": 14}, {"opset": 20}, {"positions": False}, {"do_constant_folding": False}]
)
def test_torchscript_options(exported, check, name, options):
    check(name, exported(name, **options))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"attention": "sdpa"}),
        ("llama", {"attention": "sdpa", "opset": 23}),
        ("llama", {"optimize": False}),
        ("gpt2", {}),
        ("falcon", {}),
        ("falcon40b", {}),
        ("falcon40b", {"attention": "sdpa", "opset": 23}),
        ("falcon11b", {"attention": "sdpa"}),
        ("mistral", {"attention": "sdpa", "opset": 23}),
        ("qwen3", {"opset": 23}),
    ],
)
def test_dynamo(exported, check, name, options):
    check(name, exported(name, dynamo=True, **options))


def test_heads_that_falcon_copies_are_cached_once(exported, for_cpu):
    found = for_cpu(exported("falcon40b"), "--dtype", "f32", "--context", 128).info()
    assert found["kv_heads"] == MODELS["falcon40b"]["num_kv_heads"]


KEEPS = {
    "count": Keep("num_logits_to_keep", is_count=True),
    "count in a list": Keep("logits_to_keep", is_count=True, shape=(1,)),
    "indices": Keep("logits_to_keep", is_count=False, shape=(None,)),
    "one index": Keep("logits_to_keep", is_count=False, shape=(1,)),
    "scalar index": Keep("logits_to_keep", is_count=False),
}


# Dynamo can export only lists of indices.
@pytest.mark.parametrize(
    ("kind", "dynamo"),
    [
        ("count", False),
        long("count in a list", False),
        long("indices", False),
        long("indices", True),
        long("one index", False),
        long("one index", True),
        long("scalar index", False),
    ],
)
def test_logits_to_keep(exported, source, for_cpu, launches, kind, dynamo):
    """Whichever rows a caller of the graph could choose, the artifact can give them all."""
    path = exported("llama", keep=KEEPS[kind], dynamo=dynamo)
    assert KEEPS[kind].name in oracle.Session(path).inputs
    artifact = for_cpu(path, "--dtype", "f32", "--context", 128)
    oracle.check_exactly(artifact, oracle.runtime_logits(exported("llama")))
    assert launches(path) == launches(source("llama"))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_without_a_cache(source, check, tmp_path):
    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = load(source("llama"), torch.float32)

        def forward(self, ids, mask):
            return self.model(ids, mask, use_cache=False).logits

    path = tmp_path / "plain.onnx"
    torch.onnx.export(
        Logits().eval(),
        (torch.ones(1, 5, dtype=torch.int64), torch.tensor([[0, 1, 1, 1, 1]])),
        path,
        dynamo=False,
        input_names=["input_ids", "attention_mask"],
        output_names=["logits"],
        dynamic_axes={"input_ids": {1: "sequence"}, "attention_mask": {1: "sequence"}},
    )
    check("llama", path)


def check_in_f16(artifact, path, folder):
    """ONNX Runtime rounds activations to f16 too, so the measure is its own error."""
    assert artifact.info()["dtype"] == "f16"
    model = load(folder, torch.float16)
    exact = type(model).from_pretrained(folder, dtype=torch.float32)
    exact.load_state_dict(model.state_dict())
    with torch.no_grad():
        logits = exact(torch.tensor([oracle.IDS])).logits[0].double().numpy()
    found = artifact.score(oracle.IDS, oracle.PREFILL)
    Reference(logits, oracle.runtime_logits(path)).check_logits(found, oracle.PREFILL)


def test_f16(exported, source, for_cpu):
    path = exported("llama", dtype=torch.float16)
    check_in_f16(for_cpu(path, "--context", 128), path, source("llama"))


@pytest.mark.parametrize("name", quick_among(["mistral", "gpt2", "gptj", "falcon40b"], "mistral"))
def test_on_the_h100(exported, source, compiled, name):
    path = exported(name)
    found = compiled(path, "--context", 128).score(oracle.IDS, oracle.PREFILL)
    rough = Reference.of(source(name), oracle.IDS).rough
    Reference(oracle.runtime_logits(path), rough).check_logits(found, oracle.PREFILL)


@pytest.mark.long
@pytest.mark.parametrize("name", ["llama", "tied", "mistral", "gpt2", "falcon"])
def test_optimum(source, check, tmp_path, name):
    check(name, optimum_export(source(name), tmp_path))


@pytest.mark.long
def test_optimum_with_grouped_falcon(source, check, tmp_path):
    """Optimum fails on its own example of this model's cache, so the export has none."""
    check("falcon40b", optimum_export(source("falcon40b"), tmp_path, task="text-generation"))


@pytest.mark.long
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_decoder_that_optimum_merged(source, check, tmp_path, name):
    first = optimum_export(source(name), tmp_path / "first", task="text-generation")
    later = optimum_export(source(name), tmp_path / "later")
    # The branch for a prompt has to give the cache too, as Optimum 1's did.
    model, extending = onnx.load(first), onnx.load(later)
    made = {output for node in model.graph.node for output in node.output}
    for output in extending.graph.output[1:]:
        join = next(node for node in extending.graph.node if output.name in node.output)
        assert join.input[1] in made
        model.graph.node.append(onnx.helper.make_node("Identity", join.input[1:], [output.name]))
        model.graph.output.append(output)
    onnx.save(model, first)
    merged = tmp_path / "decoder_model_merged.onnx"
    run(python_with("optimum"), "-c", MERGE, first, later, merged, env=offline())
    assert [node.op_type for node in onnx.load(merged).graph.node] == ["If"]
    check(name, merged)


@pytest.mark.long
@pytest.mark.parametrize("name", ["llama", "tied", "mistral", "qwen2", "qwen3", "phi3", "gemma2"])
def test_genai(source, check, launches, tmp_path, name):
    path = genai_export(source(name), tmp_path)
    if name != "gemma2":
        return check(name, path)
    # The builder has saved a tokenizer with an unknown token that the tiny vocabulary lacks.
    write_tokenizer(tmp_path)
    # This attribute only says how a cache is stored, and is newer than the oracle.
    graph = Graph.load(path)
    for node in graph.nodes("GroupQueryAttention"):
        graph.drop_attribute(node, "sliding_window_cache")
    older = graph.save(tmp_path / "older.onnx")
    check(name, older)
    assert launches(path) == launches(older)


@pytest.mark.long
def test_genai_with_norms_inside_attention(source, compiled, launches, tmp_path):
    """ONNX Runtime runs this only on a GPU, so the oracle is transformers."""
    path = genai_export(source("qwen3"), tmp_path, "fp16", "cuda")
    assert len(Graph.load(path).nodes("GroupQueryAttention")[0].input) == 16
    found = compiled(path).score(oracle.IDS, oracle.PREFILL)
    Reference.of(source("qwen3"), oracle.IDS).check_logits(found, oracle.PREFILL)
    assert launches(path) == launches(source("qwen3"), "--dtype=f16")


@pytest.mark.long
def test_genai_with_a_head_for_the_last_token(source, for_cpu, tmp_path):
    whole = genai_export(source("llama"), tmp_path / "whole")
    pruned = genai_export(source("llama"), tmp_path / "pruned", prune_lm_head="true")
    assert len(oracle.runtime_logits(pruned)) == 1 + oracle.DECODED
    oracle.check_exactly(for_cpu(pruned, "--dtype", "f32"), oracle.runtime_logits(whole))


@pytest.mark.long
def test_genai_in_f16(source, for_cpu, tmp_path):
    path = genai_export(source("llama"), tmp_path, "fp16", "cuda")
    check_in_f16(for_cpu(path), path, source("llama"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "producer"),
    [
        ("openai-community/gpt2", "torch"),
        ("openai-community/gpt2", "optimum"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "torch"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "genai"),
    ],
)
def test_pretrained_models_give_the_text_of_transformers(
    hub_model, for_cpu, launches, tmp_path, name, producer
):
    folder = hub_model(name)
    if producer == "torch":
        path = torch_export(folder, tmp_path / "model.onnx")
    else:
        path = (optimum_export if producer == "optimum" else genai_export)(folder, tmp_path)
    prompt = "Die casting is a process in which"
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(prompt).ids])
    whole = load(folder, torch.float32).generate(ids, max_new_tokens=32, do_sample=False)
    artifact = for_cpu(path, "--dtype", "f32", "--tokenizer", folder)
    found = artifact.generate(prompt, 32, "--temperature", 0)
    assert len(found["ids"]) > 10
    assert found["text"] == tokenizer.decode(whole[0, ids.shape[1] :].tolist())
    assert launches(path) == launches(folder)
