"""Runs the .mlir files under dialects/ and passes/. Start lit on the build folder's test/."""

import os
from pathlib import Path

import lit.formats

config.name = "Diecast"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])

# `%layer-after PASS` prints a whole Llama layer as that pass leaves it. Flags may follow.
LAYER = Path(config.test_source_root, "passes", "Inputs", "llama-layer.mlir")
COMPILE = f"diecast compile '{LAYER}' --random-weights 0 --context 128 -o - --stop-after"
config.substitutions.append(("%layer-after", COMPILE))
