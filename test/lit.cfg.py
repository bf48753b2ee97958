"""Runs the .mlir files under dialects/ and passes/. Start lit on the build folder's test/."""

import os
import re
from pathlib import Path

import lit.formats

config.name = "Diecast"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])

# `%layer-after{PASS}` prints a whole Llama layer as that pass leaves it.
PASSES = [
    "func.func(llm-normalize,canonicalize,cse)",
    "func.func(llm-recompose,canonicalize,cse)",
    "llm-specialize{context=128}",
    "func.func(llm-outline)",
    "func.func(llm-fuse-elementwise)",
    "func.func(llm-fuse-epilogue)",
    "func.func(llm-fuse-siblings)",
    "func.func(llm-fuse-prologue,canonicalize,cse)",
    "func.func(llm-narrow)",
    "func.func(llm-schedule{context=128})",
    "convert-llm-to-tile{context=128},canonicalize,cse",
    "plan.entry(plan-memory)",
    "tile.kernel(tile-pipeline),canonicalize,cse",
    "convert-tile-to-nvvm",
    "convert-scalars-to-llvm",
]
LAYER = Path(config.test_source_root, "passes", "Inputs", "llama-layer.mlir")
for count, stage in enumerate(PASSES, start=1):
    name = re.search(r"\w+(-\w+)+", stage)[0]
    pipeline = ",".join(PASSES[:count])
    command = f"diecast-opt '{LAYER}' --pass-pipeline='builtin.module({pipeline})'"
    config.substitutions.append((f"%layer-after{{{name}}}", command))
