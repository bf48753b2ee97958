"""Evaluates the importer's primitives in NumPy, so that the importer is tested to f32's accuracy
and apart from the back end."""

import math
import re
from collections.abc import Sequence

import numpy as np

ELEMENTWISE = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.fptosi": np.trunc,
    "math.absf": np.abs,
    "math.floor": np.floor,
    "math.log": np.log,
    "math.cos": np.cos,
    "math.sin": np.sin,
    "math.exp": np.exp,
    "math.tanh": np.tanh,
    "math.erf": np.vectorize(math.erf),
    "math.rsqrt": lambda x: x**-0.5,
}


def read_constant(text: str) -> np.ndarray:
    literal = re.search(r"dense<(.*?)>", text)[1]
    if literal.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(literal[3:-1]), np.float32)
    return np.array(literal.strip("[]").split(","), np.float32)


def read_weight(weights: dict[str, np.ndarray], name: str, shape: Sequence[int]) -> np.ndarray:
    """A name may end in a transposition, in a range of the rows or of each period of them, and in a
    column. A stack is read from a tensor for each expert."""
    if len(shape) == 3:
        experts, _, own = name.rpartition(".")
        return np.stack([weights[f"{experts}.{index}.{own}.weight"] for index in range(shape[0])])
    source, turned, first, end, period, column = re.fullmatch(
        r"(.*?)(\.T)?(?:\[(\d+):(\d+)(?:%(\d+))?\])?(?:\[:,(\d+)\])?", name
    ).groups()
    tensor = weights[source].T if turned else weights[source]
    rows = np.arange(len(tensor)) % int(period or len(tensor))
    tensor = tensor[(rows >= int(first)) & (rows < int(end))] if first else tensor
    return (tensor[..., int(column)] if column else tensor).reshape(shape)


def route(scores: np.ndarray, choices: int, renormalized: bool) -> list[np.ndarray]:
    """The routes stay in the order of their tokens, and `groups` is just each one's expert."""
    experts = np.argsort(-scores, axis=1, kind="stable")[:, :choices]
    powers = np.exp(scores - scores.max(1, keepdims=True))
    chosen = np.take_along_axis(powers, experts, axis=1)
    shares = chosen / (chosen if renormalized else powers).sum(1, keepdims=True)
    places = np.arange(experts.size)
    return [shares, places.reshape(-1, choices), places // choices, *[experts.ravel()] * 2]


def delta_rule(decays, strengths, queries, keys, values):
    queries, keys = (one.repeat(values.shape[1] // keys.shape[1], 1) for one in (queries, keys))
    state, results = np.zeros((*keys.shape[1:], values.shape[2])), []
    for decay, strength, query, key, value in zip(
        decays, strengths, queries, keys, values, strict=True
    ):
        state *= np.exp(decay)[:, None, None]
        correction = strength[:, None] * (value - np.einsum("hk,hkv->hv", key, state))
        state += np.einsum("hk,hv->hkv", key, correction)
        results.append(np.einsum("hk,hkv->hv", query, state))
    return np.stack(results)


def visible(length: int, window: int) -> np.ndarray:
    return np.tri(length, dtype=bool) & ~np.tri(length, k=-window, dtype=bool)


def evaluate(name, detail, inputs, shape, weights):
    if name in ELEMENTWISE:
        return ELEMENTWISE[name](*inputs)
    x = inputs[0] if inputs else None
    word = detail.split()[-1] if detail else ""
    return {
        "arith.constant": lambda: read_constant(detail),
        "llm.weight": lambda: read_weight(weights, detail.split('"')[1], shape),
        "llm.splat": lambda: np.full(shape, float(word)),
        "llm.positions": lambda: np.arange(shape[0]),
        "llm.gather": lambda: x[inputs[1].astype(int)],
        "llm.matmul": lambda: x @ inputs[1].swapaxes(-1, -2),
        "llm.reduce": lambda: getattr(np, word)(x, axis=-1, keepdims=True),
        "llm.reshape": lambda: x.reshape(shape),
        "llm.transpose": lambda: x.transpose([int(n) for n in re.findall(r"[\[ ](\d)", detail)]),
        "llm.broadcast": lambda: np.broadcast_to(x, shape),
        "llm.slice": lambda: x[..., int(word) : int(word) + shape[-1]],
        "llm.repeat": lambda: x.repeat(shape[0] // len(x), axis=0),
        "llm.concat": lambda: np.concatenate(inputs, axis=-1),
        "llm.mask": lambda: np.where(
            visible(shape[-1], int(word) if "window" in detail else shape[-1]), x, -np.inf
        ),
        "llm.kv_append": lambda: x,
        "llm.delay": lambda: np.concatenate([np.zeros((int(word), *shape[1:])), x])[: len(x)],
        "llm.delta_rule": lambda: delta_rule(*inputs),
        "llm.grouped_matmul": lambda: np.einsum("rk,rnk->rn", x, inputs[1][inputs[2]]),
        "llm.combine": lambda: np.einsum("tcn,tc->tn", x[inputs[2]], inputs[1]),
    }[name]()


def without_regions(module: str) -> str:
    """Each region of a delta rule only reads a tensor, which becomes one more operand."""

    def flatten(found: re.Match[str]) -> str:
        tensors = re.findall(r"llm.element (%\w+)", found[3])
        return f"{found[1]} {' '.join(tensors)} : {found[2]}\n"

    pattern = r"(llm.delta_rule [^:]*) : ([^{]*) query((?:[^{]*\{[^}]*\}){3})"
    return re.sub(pattern, flatten, module)


def interpret(module: str, weights: dict[str, np.ndarray], ids: Sequence[int]) -> np.ndarray:
    """The logits of one step from an empty cache."""
    values = {"%arg0": np.array(ids)}
    ops = re.findall(r"(%\w[%\w, ]*) = (\S+) ?(.*?) ?: (.*)", without_regions(module))
    for result, name, detail, types in ops:
        inputs = [values[operand] for operand in re.findall(r"(?<!\S)%\w+", detail)]
        if name == "llm.route":
            routes = route(inputs[0], int(detail.split()[2]), "renormalized" in detail)
            values.update(zip(result.split(", "), routes, strict=True))
            continue
        sizes, routed = re.findall(r"tensor<(.*?)x[a-z]\w+(?:, #llm.routed<(\d+))?", types)[-1]
        rows = len(ids) * int(routed or 1)
        shape = tuple(rows if size == "?" else int(size) for size in sizes.split("x"))
        values[result] = evaluate(name, detail, inputs, shape, weights).astype(np.float32)
        assert values[result].shape == shape
    return values[re.search(r"return (%\w+)", module)[1]]
