"""The tiny models of stage 1, and the logits that transformers gives for them."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tools.common.accuracy import BIASED, GROUPS, VARIANTS, sizes
from tools.common.dequantized import reference_for, write_dequantized
from tools.common.eagle import write_head
from tools.common.families import FAMILIES
from tools.common.fp8_cache import with_e4m3_cache
from tools.common.gguf_files import random_llama
from tools.common.models import (
    logits_of,
    random_ids,
    read_tensors,
    write_model,
    write_tensors,
    write_tokenizer,
)
from tools.common.prequantized import DESC_ACT, MXFP4, write_quantized
from tools.common.programs import run

from .batches import record_batch
from .tuning import pin_schedules

DECODED = 8


@dataclass(frozen=True)
class Batching:
    size: int
    prompt_tokens: tuple[int, ...]
    series: tuple[str, ...] = ()
    """The jobs that the model gets beside 1/batch."""


@dataclass(frozen=True)
class TinyModel:
    settings: dict[str, Any]
    prompt_tokens: int = 70
    flags: tuple[Any, ...] = ("--context", 128)
    pins: Mapping[str, Mapping[str, int]] | None = None
    """Fields of schedules, by a pattern of kernels' names, whatever the cost model prefers."""
    query_scale: float = 1
    """A wide model's scores run to the hundreds, and then a few near ties decide its error."""
    quant: str = "none"
    batch: Batching | None = None
    stored_as: dict[str, Any] | None = None
    """The `quantization_config` of a checkpoint that is quantized already."""
    kv_dtype: str = "auto"
    draft: Literal["none", "lookup", "itself", "head"] = "none"
    has_tokenizer: bool = False
    in_gguf_blocks: bool = False
    """Whether its matrices are random blocks of several types, in a GGUF file."""
    gpus: int = 1


# A schedule for two SMs takes the tiles and clusters that a full-size model gets on 132.
LARGE_TILES = ("--context", 512, "--sms", 2)
ONE_LAYER = {"num_hidden_layers": 1}
SMALL = sizes(64, 64, 96, 2, 1, head=64)
# The first three prompts fill a pool of five pages, and then each grows into another page.
MIXED = Batching(4, (125, 122, 60, 1, 200, 31), ("sampling", "preemption"))
FIVE_PAGES = ("--context", 320)
# The long prompts end with a few tokens that see many keys, so prefill splits the keys too.
LONG_AND_SHORT = Batching(4, (5, 4100, 30, 1030, 1))
SHORT_PROMPTS = (1, 2, 3, 5, 1, 4, 2)
TWO_GROUPS = Batching(12, (3, 40, 1, 17, 9))
DRAFTING = Batching(3, (125, 58, 1, 250), ("speculation",))
SQUARE = {"tokens": 128, "cluster": 4, "blocks": 4, "stages": 2}
EIGHT_HEADS = sizes(128, 192, 600, heads=8, kv_heads=2, head=32)
# The first four also run under the sanitizer's slow tools.
MODELS = {
    "plain": TinyModel({}),
    "large_tiles": TinyModel(sizes(256, 256, 64, 2, 1, head=64), 300, LARGE_TILES),
    "split_cache": TinyModel(sizes(64, 64, 64, 4, 1, head=128), 300, ("--context", 512)),
    "mixed": TinyModel(SMALL, flags=FIVE_PAGES, batch=MIXED),
    "large_tiles_f16": TinyModel(
        sizes(256, 256, 128, 2, 2, head=128) | VARIANTS["f16"], 300, LARGE_TILES
    ),
    "square_clusters": TinyModel(
        sizes(256, 640, 64, 2, 1, head=128) | ONE_LAYER,
        400,
        ("--context", 512, "--sms", 4),
        {"step512/gemm*": SQUARE | {"rows": 256}},
    ),
    "square_clusters_fp8": TinyModel(
        sizes(256, 640, 64, 2, 1, head=128) | ONE_LAYER,
        400,
        ("--context", 512, "--sms", 4),
        {"step512/swapped*": SQUARE | {"rows": 128}},
        quant="fp8",
    ),
    "odd_tiles": TinyModel(sizes(96, 96, 64, 3, 3, head=64), 300, LARGE_TILES),
    "odd_tiles_f16": TinyModel(sizes(96, 96, 64, 3, 3, 64) | VARIANTS["f16"], 300, LARGE_TILES),
    "int4": TinyModel(sizes(256, 1100, 64, 2, 1, head=128), 300, LARGE_TILES, quant="int4"),
    "int4_uniform": TinyModel(
        sizes(256, 320, 64, 2, 1, 64) | ONE_LAYER,
        flags=("--context", 128, "--group-size", 32),
        quant="int4",
    ),
    "gguf_blocks": TinyModel(sizes(256, 256, 64, 2, 1, head=128) | ONE_LAYER, in_gguf_blocks=True),
    "fp8": TinyModel(sizes(256, 1100, 64, 2, 1, head=128), 300, LARGE_TILES, quant="fp8"),
    "int8_splits": TinyModel(sizes(256, 1100, 64, 2, 1, head=64), quant="int8"),
    "desc_act": TinyModel(sizes(256, 320, 64, 2, 1, head=64) | ONE_LAYER, stored_as=DESC_ACT),
    "fp8_cache": TinyModel(VARIANTS["qwen3"], 300, ("--context", 512), kv_dtype="fp8"),
    "fp8_cache_f16": TinyModel(VARIANTS["head256"] | VARIANTS["f16"], kv_dtype="fp8"),
    "chunks": TinyModel(sizes(64, 64, 64, 2, 1, 64) | {"max_position_embeddings": 2304}, 2200, ()),
    "odd_sizes": TinyModel(GROUPS["group3"] | BIASED),
    "head80": TinyModel(VARIANTS["head80"]),
    "head256": TinyModel(VARIANTS["head256"]),
    "qwen3": TinyModel(VARIANTS["qwen3"]),
    "wide": TinyModel(sizes(2048, 32, 64, 1, 1, head=16) | ONE_LAYER, query_scale=1 / 16),
    "deep": TinyModel(sizes(32, 14336, 64, 1, 1, head=32) | ONE_LAYER),
    # Mistral has a sliding window in every layer, and Gemma in every other.
    "mistral": TinyModel(FAMILIES["mistral"] | SMALL, 200, FIVE_PAGES, batch=MIXED),
    "gemma2": TinyModel(FAMILIES["gemma2"] | SMALL, 200, FIVE_PAGES, batch=MIXED),
    "gemma3": TinyModel(FAMILIES["gemma3"] | SMALL, 200, FIVE_PAGES, batch=MIXED),
    "gemma2_fp8_cache": TinyModel(
        FAMILIES["gemma2"] | SMALL, 200, FIVE_PAGES, batch=MIXED, kv_dtype="fp8"
    ),
    "experts": TinyModel(FAMILIES["qwen3_moe"] | SMALL, 200, FIVE_PAGES, batch=MIXED),
    "experts_int4": TinyModel(FAMILIES["mixtral"] | ONE_LAYER, 200, FIVE_PAGES, quant="int4"),
    "sinks_mxfp4": TinyModel(FAMILIES["gpt_oss"] | SMALL, stored_as=MXFP4),
    "deltanet": TinyModel(FAMILIES["qwen3_5"] | SMALL, 200, FIVE_PAGES, batch=MIXED),
    "head512": TinyModel(FAMILIES["gemma4"] | SMALL, 200, FIVE_PAGES, batch=MIXED),
    "long_and_short": TinyModel(
        SMALL | {"max_position_embeddings": 4224}, flags=("--context", 4224), batch=LONG_AND_SHORT
    ),
    "split_k_3": TinyModel(
        sizes(384, 384, 96, 2, 1, head=64), pins={"*/swapped*": {"splits": 3}}, batch=TWO_GROUPS
    ),
    "split_k_8_int4": TinyModel(
        sizes(128, 1024, 96, 2, 1, head=64),
        pins={"*/swapped*": {"splits": 8}},
        quant="int4",
        batch=TWO_GROUPS,
    ),
    "gemma3_split_k_5_fp8": TinyModel(
        FAMILIES["gemma3"] | sizes(128, 640, 96, 2, 1, head=64),
        pins={"*/swapped*": {"splits": 5}},
        quant="fp8",
        batch=TWO_GROUPS,
    ),
    "draft_lookup": TinyModel(
        FAMILIES["gemma3"] | SMALL, 200, FIVE_PAGES, batch=DRAFTING, draft="lookup"
    ),
    "draft_model_int4": TinyModel(
        sizes(128, 1024, 96, 2, 1, head=64),
        70,
        FIVE_PAGES,
        quant="int4",
        batch=DRAFTING,
        draft="itself",
    ),
    "draft_head": TinyModel(SMALL, 70, FIVE_PAGES, batch=DRAFTING, draft="head"),
    "many_tokens": TinyModel(
        sizes(64, 64, 3000, 2, 1, 64), batch=Batching(2, (3, 9), ("sampling",))
    ),
    "constrained": TinyModel(
        sizes(64, 64, 257, 2, 1, head=64),
        batch=Batching(4, (30, 1, 9), ("constraints",)),
        draft="itself",
        has_tokenizer=True,
    ),
    "batch_1024": TinyModel(SMALL, batch=Batching(1024, SHORT_PROMPTS, ("sampling",))),
    "batch_256_fp8": TinyModel(
        sizes(256, 256, 96, 2, 1, head=128), quant="fp8", batch=Batching(256, SHORT_PROMPTS)
    ),
    "experts_on_2": TinyModel(FAMILIES["qwen3_moe"] | SMALL, gpus=2),
    # This prompt is too long to be pushed.
    "dense_on_4": TinyModel(
        EIGHT_HEADS | ONE_LAYER | {"max_position_embeddings": 640}, 600, ("--context", 640), gpus=4
    ),
    "deltanet_on_8": TinyModel(
        FAMILIES["qwen3_5"] | EIGHT_HEADS | {"linear_num_value_heads": 8}, gpus=8
    ),
}


def on_one_gpu(models: Mapping[str, TinyModel]) -> list[str]:
    return [name for name, model in models.items() if model.gpus == 1]


def batch_series(models: Mapping[str, TinyModel]) -> dict[str, tuple[str, ...]]:
    return {name: model.batch.series for name, model in models.items() if model.batch}


def pack_model(diecast: Path, model: TinyModel, artifact: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, artifact.name)
        write_model(folder, **model.settings)
        if model.has_tokenizer:
            write_tokenizer(folder)
        if model.query_scale != 1:
            tensors = read_tensors(folder)
            tensors["model.layers.0.self_attn.q_proj.weight"] *= model.query_scale
            write_tensors(folder, tensors)
        formats = ("--quant", model.quant, "--kv-dtype", model.kv_dtype)
        flags = (*formats, "--batch", model.batch.size if model.batch else 1)
        stored = folder
        if model.stored_as:
            stored, folder = write_quantized(folder, Path(temporary), model.stored_as)
        if model.in_gguf_blocks:
            config = json.loads((folder / "config.json").read_text())
            stored = random_llama(folder, config).save(Path(temporary, "model.gguf"))
        head = Path(temporary, "head")
        if model.draft == "head":
            write_head(head, folder, eagle_aux_hidden_state_layer_ids=[0, 1, 1])
        draft = {"itself": stored, "head": head}.get(model.draft, model.draft)
        given = [stored, *flags, *model.flags, "--draft", draft, "--gpus", model.gpus]
        if model.pins:
            pin_schedules(diecast, given, model.pins, tuning := Path(temporary, "tuning.json"))
            given += ["--tuning", tuning]
        # The driver meets a fatbin as users get it, in LZ4, with the first model.
        given += [] if model is MODELS["plain"] else ["--no-compress"]
        run(diecast, "compile", *given, "-o", artifact)
        if model.quant != "none" or model.in_gguf_blocks:
            folder = write_dequantized(folder, Path(f"{artifact}.weights"), Path(temporary, "held"))
        vocabulary = len(logits_of(folder, [0])[0])
        ids = random_ids(model.prompt_tokens, vocabulary)
        for _ in range(DECODED):
            ids.append(int(logits_of(folder, ids)[-1].argmax()))
        oracle = reference_for(model.quant, model.prompt_tokens)
        if model.kv_dtype == "fp8":
            oracle = with_e4m3_cache
        reference, batch = oracle(folder, ids), {}
        if model.batch:
            batch = record_batch(oracle, folder, vocabulary, model.batch.prompt_tokens)
    errors = reference.rough - reference.exact
    np.savez(
        artifact.with_suffix(".npz"),
        ids=ids,
        prefill=model.prompt_tokens,
        exact=reference.exact.astype(np.float32),
        bf16_norms=np.linalg.norm(errors, axis=1),
        rounds_routes=reference.rounds_routes,
        bf16_peaks=np.abs(errors).max(axis=1),
        **batch,
    )
