"""The full-size shapes of stages 3 and 4: an executable, a config and the workloads of each."""

import json
from pathlib import Path
from typing import Any

from tools.common.programs import run

# Its weights leave an 80 GB card room for no more.
CONTEXTS = {"ladder-42b": 256}
QUANTIZED = ("llama-3.1-8b+int4", "llama-3.1-8b+fp8")
TUNED = ("llama-3.2-1b", "llama-3.1-8b", "llama-3.1-8b+int4")
DRAFTED = ("llama-3.1-8b",)
ARCHITECTURES = {"llama": "LlamaForCausalLM", "qwen3": "Qwen3ForCausalLM"}


def split_name(name: str) -> tuple[str, str]:
    """A shape's own name, and the value of --quant that may follow a plus."""
    base, _, quant = name.partition("+")
    return base, quant or "none"


def portable(config: dict[str, Any]) -> dict[str, Any]:
    """With the older keys, which every version of every engine reads."""
    config = dict(config)
    config["architectures"] = [ARCHITECTURES[config["model_type"]]]
    config["torch_dtype"] = config.pop("dtype")
    if "rope_parameters" in config:
        config["rope_scaling"] = dict(config.pop("rope_parameters"))
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    return config


def workloads(name: str, context: int) -> dict[str, tuple[int, int]]:
    """Prompt tokens and new tokens. Some engines want a few positions of the context to spare."""
    chosen = {"standard": (min(512, context // 2), min(128, context // 4))}
    if name.startswith("ladder"):
        chosen["plain"] = (8, 42)
    if context >= 2048:
        chosen["long_prompt"] = (2032, 1)
    return chosen


def pack_shape(diecast: Path, config: dict[str, Any], folder: Path) -> dict[str, Any]:
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(portable(config), indent=1))
    flags = ("--context", CONTEXTS[folder.name]) if folder.name in CONTEXTS else ()
    model = (folder, "--random-weights", 0, "--quant", split_name(folder.name)[1], *flags)
    run(diecast, "compile", *model, "--no-compress", "-o", folder / "model")
    info = json.loads(run(folder / "model", "info", "--json").stdout)
    return {
        "context": info["context"],
        "weight_bytes": info["weight_bytes"],
        "workloads": workloads(folder.name, info["context"]),
    }


def pack_drafting(diecast: Path, config: dict[str, Any], folder: Path) -> None:
    """Adds an executable with an EAGLE-3 head of the usual sizes to a packed shape."""
    layers = config["num_hidden_layers"]
    head = portable(config) | {
        "num_hidden_layers": 1,
        "draft_vocab_size": min(config["vocab_size"], 32000),
        "eagle_aux_hidden_state_layer_ids": [min(2, layers - 1), layers // 2, max(layers - 3, 0)],
    }
    (folder / "head.json").write_text(json.dumps(head, indent=1))
    model = (folder, "--random-weights", 0, "--draft", folder / "head.json")
    run(diecast, "compile", *model, "--no-compress", "-o", folder / "drafting")
