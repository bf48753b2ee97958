"""Valid inputs for each fuzzer to start from, under the name that CMakeLists.txt gives it."""

import json
import random
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compiler.chat import random_templates
from compiler.tokenizer.tokenizer_styles import STYLES, mixed_text, style_json
from runtime.server import test_other_apis as apis
from runtime.server.scripts import TOOLS


def joined(head: dict, tail: bytes, width: int = 0) -> bytes:
    return json.dumps(head, separators=(",", ":")).encode().ljust(width) + b"\0" + tail


def tensor(dtype: str, shape: list[int], start: int, end: int) -> dict:
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def constraint() -> Iterator[bytes]:
    from runtime.grammar import test_constraints, test_schemas

    rng = random.Random(0)
    for schema, _ in test_schemas.ENFORCED.values():
        yield joined({"json": schema}, b"")
    for _, schema in test_schemas.UNENFORCED:
        yield joined(test_constraints.call_of(schema, strict=False, style="qwen_xml"), b"")
    for _ in range(40):
        yield joined({"regex": test_constraints.random_pattern(rng, 2)}, b"")
        yield joined({"json": test_schemas.random_schema(rng, 2)}, b"")


def gguf() -> Iterator[bytes]:
    """Headers of each kind of architecture and tokenizer. The fuzzer adds the data."""
    from tools.common.gguf_files import GgufFile, Tensor

    sizes = {
        "block_count": 2,
        "context_length": 8,
        "embedding_length": 32,
        "feed_forward_length": [32, 32],
    }
    sizes |= {
        "attention.head_count": 2,
        "attention.head_count_kv": [1, 2],
        "rope.dimension_count": 16,
    }
    experts = {"expert_count": 2, "expert_used_count": 1, "expert_feed_forward_length": 32}
    windows = {"attention.sliding_window": 4, "attention.sliding_window_pattern": [True, False]}
    recurrent = {
        "ssm.inner_size": 16,
        "ssm.time_step_rank": 2,
        "ssm.group_count": 1,
        "nextn_predict_layers": 1,
    }
    yarn = {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0}
    own = {
        "llama": yarn,
        "falcon": {},
        "gemma4": windows,
        "gpt-oss": experts | windows,
        "qwen35moe": experts | recurrent,
    }
    shapes = {
        "token_embd.weight": ((4, 256), 12),
        "output.weight": ((4, 256), 14),
        "blk.0.attn_q.weight": ((32, 32), 7),
    }
    shapes |= {
        "blk.0.ffn_gate_up_exps.weight": ((2, 4, 32), 39),
        "blk.0.ssm_a": ((2,), 0),
        "blk.0.ssm_conv1d.weight": ((4, 2), 1),
    }
    shapes |= {f"blk.0.ffn_{part}_exps.bias": ((2, 2), 30) for part in ("gate", "up")} | {
        "rope_freqs.weight": ((8,), 0)
    }
    tensors = {name: Tensor(shape, kind, b"") for name, (shape, kind) in shapes.items()}
    vocabulary = {
        "tokens": ["<s>", "a", "b", "ab"],
        "token_type": [3, 1, 1, 1],
        "scores": [0.0] * 4,
        "merges": ["a b"],
        "pre": "qwen2",
        "bos_token_id": 0,
    }
    for family, keys in own.items():
        for model in ("gpt2", "llama"):
            all_keys = {"general.architecture": family} | {
                f"{family}.{key}": value for key, value in (sizes | keys).items()
            }
            all_keys |= {
                f"tokenizer.ggml.{key}": value
                for key, value in (vocabulary | {"model": model}).items()
            }
            yield GgufFile(all_keys, tensors).to_bytes()


def onnx() -> Iterator[bytes]:
    """Fused decoders and real exports. Their matrices lie in the file that the fuzzer writes."""
    from compiler.onnx import graphs, producers
    from compiler.onnx.conftest import MODELS
    from tools.common.models import write_model

    class Small(graphs.Decoder):
        POSITIONS, VOCABULARY = 16, 32

    attentions = graphs.grouped(packed=True, tables={}), graphs.multi_head(), graphs.standard
    models = [Small(attend, kv_heads=4).model for attend in attentions]
    for name in ("mistral", "gpt2"):
        with tempfile.TemporaryDirectory() as folder:
            write_model(Path(folder), dtype="float32", num_hidden_layers=1, **MODELS[name])
            file = producers.torch_export(Path(folder), Path(folder, "model.onnx"))
            models.append(graphs.Graph.load(file).model)
    for model in models:
        for stored in model.graph.initializer:
            if len(stored.raw_data) > 1024:
                stored.ClearField("raw_data")
                stored.data_location = stored.EXTERNAL
                stored.external_data.add(key="location", value="data")
        yield model.SerializeToString()
    # A varint of eleven bytes, which is one more than Protobuf allows.
    yield b"\x08" + b"\x80" * 10 + b"\0"


def safetensors() -> Iterator[bytes]:
    header = {"a": tensor("BF16", [2, 3], 0, 12), "b": tensor("F32", [], 12, 16)}
    header |= {"c": tensor("F16", [0, 4], 16, 16), "mask": tensor("BOOL", [1, 2], 16, 18)}
    yield joined(header | {"__metadata__": {"format": "pt"}}, bytes(range(18)))
    yield b"\2\0\0\0\0\0\0\0{}"


def weights() -> Iterator[bytes]:
    keys = ["version", "layout", "config", "tokenizer", "template", "eos_ids", "source"]
    metadata = {f"diecast.{key}": value for key, value in zip(keys, "1lctmes", strict=True)}
    header = {"plain": tensor("F32", [2, 32], 0, 256), "panels": tensor("U8", [2, 32], 256, 320)}
    yield joined(header | {"__metadata__": metadata}, bytes(range(160)) * 2, width=504)
    metadata |= {"diecast.version": "2", "diecast.tokenizer_config": "k"}
    metadata |= {f"diecast.checksum.{name}": "0" * 16 for name in header}
    yield joined(header | {"__metadata__": metadata}, bytes(range(160)) * 2, width=760)
    yield b"\2\0\0\0\0\0\0\0{}"


def tokenizer() -> Iterator[bytes]:
    """Each style, cut down to a few tokens."""
    rng = random.Random(0)
    for style in STYLES:
        description = json.loads(style_json(style))
        model = description["model"]
        del model["merges"][12:], description["added_tokens"][12:]
        kept = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>"]
        kept += [token for pair in model["merges"] for token in (*pair, "".join(pair))]
        model["vocab"] = {token: index for index, token in enumerate(dict.fromkeys(kept))}
        yield joined(description, mixed_text(rng, 30).encode())


def template() -> Iterator[bytes]:
    for file in sorted(Path(random_templates.__file__).parent.glob("templates/*.jinja")):
        yield joined({"bos_token": "<s>", "eos_token": "</s>"}, file.read_bytes())
    rng = random.Random(0)
    for _ in range(300):
        source = random_templates.statements(rng, 2)
        source += "{{ " + random_templates.expression(rng, "X", 3) + " }}"
        words = set(re.findall(r"\w+", source))
        variables = {
            name: value for name, value in random_templates.VARIABLES.items() if name in words
        }
        yield joined(variables, ("{% set ns = namespace(v='') %}" + source).encode())


def request() -> Iterator[bytes]:
    shared = {"model": "m", "n": 2, "seed": -1, "stop": ["a"], "logit_bias": {"1": 2}, "top_k": -1}
    shared |= {"stream": True, "stream_options": {"include_usage": True}, "tools": [], "top_p": 0.5}
    for prompt in ("a", [1, 2], ["a", [1]]):
        yield joined(shared | {"prompt": prompt, "echo": True, "logprobs": 2}, b"")
    messages = [{"role": "developer", "content": [{"type": "text", "text": '"},'}], "name": "n"}]
    chat = {"messages": [*messages, {"role": "assistant"}], "chat_template_kwargs": {"a": [{}]}}
    yield joined(chat, b"")
    yield joined(shared | chat | {"logprobs": True, "top_logprobs": 1, "max_tokens": 1}, b"")
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}}
    yield joined({"messages": apis.CONVERSATION, "tools": TOOLS, "tool_choice": choice}, b"")
    form = {"type": "json_schema", "schema": {}}
    items = {"input": apis.AS_ITEMS, "text": {"format": form}, "reasoning": {"effort": "low"}}
    yield joined(apis.ASK_RESPONSES | items | {"tool_choice": apis.RESPONSES_TOOLS[0]}, b"")
    blocks = {"messages": apis.AS_BLOCKS, "system": "a", "output_config": {"format": form}}
    blocks |= {"thinking": {"type": "enabled", "budget_tokens": 1}, "tool_choice": {"type": "any"}}
    yield joined(apis.ASK_MESSAGES | blocks, b"")
    yield joined({"tokens": [1]}, b"")


def reply() -> Iterator[bytes]:
    """Each is a reply, and the least of a template that writes its calls."""
    json_call = '{"name": "NAME", "arguments": ARGUMENTS}'
    each = "{% for k, v in c.function.arguments | items %}"
    spelled = '{"a": "é\\"}", "b": [1, {}]}'
    formats = [
        ("<c>" + json_call + "</c>", "{{ c.function.arguments | tojson }}", spelled),
        (json_call, "{{ c.function.arguments | tojson }}", spelled),
        ("[C]NAME[ID]ID[A]ARGUMENTS", "{{ c.function.arguments | tojson }}", spelled),
        (
            "<c>NAME>\nARGUMENTS</c>",
            each + "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}",
            "<parameter=a>\né\n</parameter><parameter=b> None</parameter>",
        ),
        (
            "<c>NAMEARGUMENTS</c>",
            each + "<arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>{% endfor %}",
            "<arg_key>c</arg_key> <arg_value>[1]</arg_value>",
        ),
        (
            "<c>call:NAMEARGUMENTS</c>",
            "{{ '{' }}" + each + "{{ k }}:{{ v | tojson | replace('\"', '<|\"|>') }}"
            "{{ '}' if loop.last else ',' }}{% endfor %}",
            '{a:<|"|>é}<|"|>,b:[True,{c:1}]}',
        ),
    ]
    for form, written, given in formats:
        call = form.replace("NAME", "{{ c.function.name }}").replace("]ID[", "]{{ c.id }}[")
        source = "{{ tools }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
        source += "{% for c in m.tool_calls %}" + call.replace("ARGUMENTS", written)
        source += "{% endfor %};{% endfor %}{# <think> #}"
        form = form.replace("ARGUMENTS", given).replace("]ID[", "]123456789[")
        calls = form.replace("NAME", "f") + form.replace("NAME", "f_g")
        for text in (calls, f"<think> a <|end|></think> b {calls} c"):
            yield f"{text}\0{source}".encode()


SEEDS = {
    seeds.__name__: seeds
    for seeds in (constraint, gguf, onnx, reply, request, safetensors, template, tokenizer, weights)
}
