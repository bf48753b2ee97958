"""The importer translates the graph: what changes there changes the result, or is refused."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from compiler.onnx import oracle
from compiler.onnx.graphs import CONTRIB, Decoder, Graph, grouped, multi_head, standard
from support.marks import long
from tools.common.models import relative_error
from tools.common.programs import run


@pytest.fixture
def llama(exported):
    return Graph.load(exported("llama"))


def replace_activation(graph: Graph, function):
    for node in graph.nodes("Sigmoid"):
        graph.after(node, lambda _, node=node: function(node.input[0]))


def another_activation(graph: Graph):
    graph.nodes("Sigmoid")[0].op_type = "Tanh"


def a_scaled_residual(graph: Graph):
    projection = next(node for node in graph.nodes("MatMul") if "down_proj" in node.name)
    graph.after(projection, lambda x: graph.add("Mul", x, graph.constant(0.4)))


def another_epsilon(graph: Graph):
    graph.maker(graph.nodes("Sqrt")[1].input[0]).input[1] = graph.constant(0.5)


def work_that_no_pattern_knows(graph: Graph):
    def oddly(x):
        bent = graph.add("Softplus", graph.add("Sub", x, graph.weights(96)))
        small = graph.add("Less", graph.add("Abs", x), graph.add("Elu", x, alpha=0.7))
        clipped = graph.add("Clip", graph.add("Sin", x), graph.constant(-0.5), graph.constant(0.8))
        power = graph.add("Pow", graph.add("Add", bent, graph.constant(1)), graph.constant(-1.3))
        powers = graph.add("Add", power, graph.add("Pow", x, graph.constant(5)))
        terms = [graph.add(op, x) for op in ("HardSwish", "Softsign", "LeakyRelu", "Mish")]
        chosen = graph.add("Where", small, bent, graph.add("Tanh", powers))
        return graph.add("Sum", clipped, chosen, *terms)

    replace_activation(graph, oddly)


def shuffled_features(graph: Graph):
    def shuffle(x):
        cube = graph.add("Reshape", x, graph.integers([0, 0, 4, 3, 8]))
        turned = graph.add("Transpose", cube, perm=[0, 3, 4, 1, 2])
        bounds = [graph.integers(each) for each in ([1], [2**63 - 1], [2], [2])]
        odd = graph.add("Slice", turned, *bounds)
        peak = graph.add("ReduceMax", odd, graph.integers([1]))
        both = graph.add("Concat", graph.add("Softmax", odd, axis=2), odd, axis=2)
        both = graph.add("Mul", both, graph.add("Tile", peak, graph.integers([1, 1, 2, 1, 1])))
        back = graph.add("Transpose", both, perm=[0, 3, 2, 1, 4])
        return graph.add("Reshape", back, graph.integers([0, 0, -1]))

    replace_activation(graph, shuffle)


def positions_that_count_in_threes(graph: Graph):
    for node in graph.graph.node:
        node.input[:] = [name.replace("position_ids", "thirds") for name in node.input]
    graph.add("Div", "position_ids", graph.integers(3), outputs=["thirds"])


def add_to_scores(graph: Graph, bias):
    """`bias` takes the distance from query to key, as an integer matrix."""
    total = graph.add("Gather", graph.add("Shape", "attention_mask"), graph.integers(1))
    keys = graph.add("Range", graph.integers(0), total, graph.integers(1))
    queries = graph.add("Transpose", "position_ids")
    term = bias(graph.add("Sub", queries, keys))
    softmax = graph.nodes("Softmax")[1]
    softmax.input[0] = graph.add("Add", softmax.input[0], term)
    return graph.graph.node[-1].name


def hiding(graph: Graph, condition: str) -> str:
    return graph.add("Where", condition, graph.constant(-10000), graph.constant(0))


def a_window_in_one_layer(graph: Graph):
    add_to_scores(graph, lambda d: hiding(graph, graph.add("Greater", d, graph.integers(49))))


@pytest.mark.parametrize(
    "edit",
    [
        another_activation,
        a_scaled_residual,
        another_epsilon,
        work_that_no_pattern_knows,
        long(shuffled_features),
        long(positions_that_count_in_threes),
        long(a_window_in_one_layer),
    ],
)
def test_an_edit_changes_the_result(exported, llama, matches_runtime, tmp_path, edit):
    edit(llama)
    edited = matches_runtime(llama.save(tmp_path / "edited.onnx"))
    assert relative_error(edited, oracle.runtime_logits(exported("llama"))) > 0.01


@pytest.mark.parametrize(
    ("attend", "options"),
    [
        pytest.param(grouped(True, {}, local_window_size=21, softcap=2.0), {}, id="window"),
        long(grouped(scale=0.4), {"centres": True}, id="no positions"),
        long(grouped(tables={"amplitude": 1.2}, rotary_interleaved=1), {}, id="interleaved"),
        long(grouped(tables={"bend": 0.9}), {"activation": f"{CONTRIB}.QuickGelu"}, id="tables"),
        long(
            multi_head(8, num_heads=4, rotary_embedding_dim=8, interleaved=1),
            {"kv_heads": 4, "centres": True},
            id="multi-head",
        ),
        long(standard, {"activation": "Gelu"}, id="opset 23"),
    ],
)
def test_fused_operators(matches_runtime, tmp_path, attend, options):
    matches_runtime(Decoder(attend, **options).save(tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("bias", "message"),
    [
        (lambda g, d: hiding(g, g.add("Equal", d, g.integers(3))), "keeps position"),
        (lambda g, d: hiding(g, g.add("Equal", d, g.integers(3001))), "keeps position"),
        (lambda g, d: g.add("Neg", g.add("Cast", d, to=TensorProto.FLOAT)), "changes the score"),
    ],
    ids=["a gap", "a far gap", "alibi"],
)
def test_other_masks_are_refused(llama, refusal, tmp_path, bias, message):
    name = add_to_scores(llama, lambda distance: bias(llama, distance))
    found = refusal(llama.save(tmp_path / "model.onnx"))
    assert f"node '{name}' (Add) has a mask that is neither causal nor a sliding window" in found
    assert message in found


@pytest.mark.parametrize("damage", [0, long(0.5)])
def test_tables_of_angles(exported, llama, matches_runtime, launches, tmp_path, damage):
    """As transformers had them before 4.38. With one odd row, they have no frequencies."""
    angles = np.tile(np.outer(np.arange(128), 900.0 ** -np.linspace(0, 1, 8)), 2)
    older = list(llama.graph.node)
    total = llama.add("Shape", "attention_mask", start=1)
    for op, table in ("Cos", np.cos(angles)), ("Sin", np.sin(angles)):
        table[53] += damage
        scaled = next(node for node in older if llama.nodes(op)[0].output[0] in node.input)
        rows = llama.add("Slice", llama.constant(table), llama.integers([0]), total)
        scaled.op_type, scaled.input[:] = "Gather", [rows, "position_ids"]
    llama.graph.node.sort(key=lambda node: not node.name.startswith("new_"))
    matches_runtime(llama.save(tmp_path / "model.onnx"))
    assert (launches(tmp_path / "model.onnx") == launches(exported("llama"))) == (damage == 0)


def test_a_far_window_is_found(llama, diecast, tmp_path):
    add_to_scores(llama, lambda d: hiding(llama, llama.add("Greater", d, llama.integers(4095))))
    flags = ("--context", 100_000, "--stop-after", "import", "-o", "-")
    module = run(diecast, "compile", llama.save(tmp_path / "model.onnx"), *flags).stdout
    assert module.count("llm.mask") == 2
    assert module.count("window 4096 ") == 1


def test_attention_without_a_mask_is_refused(llama, refusal, tmp_path):
    softmax = llama.nodes("Softmax")[0]
    softmax.input[0] = llama.maker(softmax.input[0]).input[0]
    found = refusal(llama.save(tmp_path / "model.onnx"))
    assert f"node '{softmax.name}' (Softmax) lets a position see later ones" in found


def test_all_unsupported_operators_are_listed(llama, refusal, tmp_path):
    first, second = llama.nodes("Sigmoid")
    first.op_type = "Hardmax"
    second.op_type, second.domain = "Secret", "example"
    llama.after(llama.nodes("Neg")[0], lambda x: llama.add("CumSum", x, llama.integers(2)))
    llama.nodes("Softmax")[0].attribute.append(helper.make_attribute("temperature", 2.0))
    llama.add("TopK", "logits", llama.integers([1]), outputs=["unused", "too"])
    found = refusal(llama.save(tmp_path / "model.onnx"))
    assert f"Hardmax: node '{first.name}'" in found
    assert f"example.Secret: node '{second.name}'" in found
    assert "CumSum of activations: node 'new_CumSum" in found
    assert "Softmax with the attribute temperature" in found
    assert "TopK" not in found


def test_work_across_tokens_is_refused(llama, refusal, tmp_path):
    replace_activation(llama, lambda x: llama.add("ReduceMean", x, llama.integers([1])))
    assert "(ReduceMean) works across tokens" in refusal(llama.save(tmp_path / "model.onnx"))


def test_a_cache_that_is_not_given_back_is_refused(llama, refusal, tmp_path):
    join = llama.maker("present.1.key")
    for node in llama.graph.node:
        node.input[:] = [name.replace("present.1.key", "joined") for name in node.input]
    join.output[0] = "joined"
    llama.add("Neg", "joined", outputs=["present.1.key"])
    found = refusal(llama.save(tmp_path / "model.onnx"))
    assert f"node '{join.name}' (Concat) extends the cache 'past_key_values.1.key'" in found


def scale_heads(graph: Graph, cache: str, group: int):
    """Gives each `group` heads in a row their own factor, before they are cached."""
    join = graph.maker(cache)
    factors = graph.add(
        "Expand", graph.weights(8 // group, 1, 8, mean=1), graph.integers([group, 1])
    )
    grouped_heads = graph.add(
        "Reshape", join.input[1], graph.integers([1, 8 // group, group, -1, 8])
    )
    scaled = graph.add("Mul", grouped_heads, graph.add("Unsqueeze", factors, graph.integers([2])))
    join.input[1] = graph.add("Reshape", scaled, graph.integers([1, 8, -1, 8]))


@pytest.mark.parametrize(("keys", "values"), [(4, 1), long(1, 4), long(2, 4), long(4, 2)])
def test_copies_of_heads_that_come_to_differ(exported, matches_runtime, tmp_path, keys, values):
    graph = Graph.load(exported("falcon40b"))
    scale_heads(graph, "present.0.key", keys)
    scale_heads(graph, "present.0.value", values)
    matches_runtime(graph.save(tmp_path / "model.onnx"))


def test_values_of_another_size_are_refused(refusal, tmp_path):
    def attend(graph: Decoder, x, past, outputs):
        q, k, _ = graph.project(x)
        for cache in graph.graph.input[3:]:
            cache.type.tensor_type.shape.dim[3].dim_param = "size"
        counts = {"q_num_heads": graph.HEADS, "kv_num_heads": graph.kv_heads}
        inputs = (q, k, graph.linear(x, graph.kv_heads * 8), "", *past)
        return graph.add("Attention", *inputs, outputs=outputs, is_causal=1, **counts)

    found = refusal(Decoder(attend).save(tmp_path / "model.onnx"))
    assert "has heads of 8 for its values and of 16 for its keys" in found


def scale_by_kept(graph: Graph):
    factor = graph.add("Cast", "logits_to_keep", to=TensorProto.FLOAT)
    graph.after(graph.maker("logits"), lambda x: graph.add("Mul", x, factor))


def keep_the_first(graph: Graph):
    bounds = (graph.integers([0]), graph.add("Sub", "logits_to_keep", graph.integers([1])))
    graph.after(
        graph.maker("logits"), lambda x: graph.add("Slice", x, *bounds, graph.integers([1]))
    )


@pytest.mark.parametrize(
    ("edit", "shape", "message"),
    [
        (scale_by_kept, [], "changes with the length"),
        (keep_the_first, [], "keeps only some of the positions"),
        (keep_the_first, [3], "must be one integer, or a list of them with a dynamic axis"),
    ],
)
def test_other_uses_of_logits_to_keep_are_refused(llama, refusal, tmp_path, edit, shape, message):
    kept = helper.make_tensor_value_info("logits_to_keep", TensorProto.INT64, shape)
    llama.graph.input.append(kept)
    edit(llama)
    assert message in refusal(llama.save(tmp_path / "model.onnx"))


def test_a_quantized_cache_is_refused(refusal, tmp_path):
    graph = Decoder(grouped(tables={}))
    graph.nodes("GroupQueryAttention")[0].input.extend(["", "", "", graph.constant(np.ones(1))])
    assert "a quantized cache" in refusal(graph.save(tmp_path / "model.onnx"))


def merge(first: Graph, later: Graph) -> Graph:
    """As Optimum does: one If, whose branches capture the weights and the inputs."""
    branches = {}
    for key, part in ("else_branch", first), ("then_branch", later):
        # Each branch numbers its values in its own order, so they use names differently.
        made = [name for node in part.graph.node for name in node.output]
        order = reversed(made) if part is first else made
        names = {name: f"value{index}" for index, name in enumerate(order)}
        for node in part.graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        outputs = [helper.make_empty_tensor_value_info(names[o.name]) for o in part.graph.output]
        branches[key] = helper.make_graph(part.graph.node, key, [], outputs)
    del later.graph.node[:]
    switch = helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1])
    later.graph.input.append(switch)
    later.add("If", switch.name, outputs=[each.name for each in later.graph.output], **branches)
    return later


def test_merged_decoders(exported, matches_runtime, refusal, tmp_path):
    first, later = (Graph.load(exported("llama")) for _ in range(2))
    matches_runtime(merge(first, later).save(tmp_path / "same.onnx"))
    first, later = (Graph.load(exported("llama")) for _ in range(2))
    another_activation(later)
    assert "different things" in refusal(merge(first, later).save(tmp_path / "different.onnx"))
