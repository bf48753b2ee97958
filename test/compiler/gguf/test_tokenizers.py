"""The vocabularies that llama.cpp tests itself with give its ids."""

import json
import random

import numpy as np
import pytest

from compiler.gguf import llama_cpp
from support.marks import long
from tools.common.corpus import PERPLEXITY_TEXT
from tools.common.gguf_files import GgufFile, Tensor
from tools.common.programs import run

SIZES = {
    "block_count": 1,
    "context_length": 8,
    "embedding_length": 8,
    "feed_forward_length": 8,
    "attention.head_count": 1,
}
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def around(vocabulary) -> GgufFile:
    """The smallest model that has the tokenizer of this file."""
    fields = llama_cpp.library().GGUFReader(vocabulary).fields
    keys = {
        key: field.contents() for key, field in fields.items() if key.startswith("tokenizer.ggml.")
    }
    family = "phi3" if "phi-3" in vocabulary.name else "llama"
    keys |= {"general.architecture": family} | {f"{family}.{key}": SIZES[key] for key in SIZES}
    shapes = {f"blk.0.{name}": (8, 8) for name in MATRICES}
    shapes |= dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], (8,))
    shapes["token_embd"] = (len(keys["tokenizer.ggml.tokens"]), 8)
    return GgufFile(
        keys,
        {
            f"{name}.weight": Tensor(shape, 0, bytes(4 * int(np.prod(shape))))
            for name, shape in shapes.items()
        },
    )


@pytest.mark.parametrize(
    "name",
    [
        "llama-spm",
        *map(
            long,
            [
                "llama-bpe",
                "qwen2",
                "qwen35",
                "gemma-4",
                "gpt-2",
                "falcon",
                "phi-3",
                "refact",
                "starcoder",
                "mpt",
            ],
        ),
    ],
)
def test_ids(for_cpu, tmp_path, name):
    vocabulary = llama_cpp.source() / "models" / f"ggml-vocab-{name}.gguf"
    model = around(vocabulary)
    artifact = for_cpu(model.save(tmp_path / "model.gguf"))
    tokens, types = (model.keys[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type"))
    texts = (
        vocabulary.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    )
    assert len(texts) > 20
    pieces = [
        *texts,
        *PERPLEXITY_TEXT.read_text().split(", ")[:50],
        *(" " * count for count in range(40)),
    ]
    pieces += [token for token, kind in zip(tokens, types, strict=True) if kind in (3, 4)][:20]
    (file := tmp_path / "text").write_bytes(
        "".join(random.Random(0).choices(pieces, k=600)).encode() + b"."
    )
    flags = ("-f", file, "--ids", "--no-escape", "--log-disable")
    expected = json.loads(run(llama_cpp.program("tokenize"), "-m", vocabulary, *flags).stdout)
    assert json.loads(artifact.run("tokenize", "--", file.read_bytes().decode()).stdout) == expected
