// What every stage leaves of a whole layer parses back, and prints the same again.
// DEFINE: %{parses-back} = > %t && diecast-opt %t | head -c -1 | diff %t -

// RUN: %layer-after llm-quantize --target cpu --quant int4 %{parses-back}
// RUN: %layer-after llm-schedule-cpu --target cpu --quant int4 %{parses-back}
// RUN: %layer-after convert-llm-to-vector --target cpu --quant int4 %{parses-back}
// RUN: %layer-after convert-kernels-to-llvm --target cpu --quant int4 %{parses-back}

// RUN: %layer-after llm-shard --gpus 2 %{parses-back}
// RUN: %layer-after llm-expand-collectives --gpus 4 %{parses-back}
// RUN: %layer-after plan-memory --gpus 2 %{parses-back}

// RUN: %layer-after convert-llm-to-tile --quant int4 %{parses-back}
// RUN: %layer-after llm-normalize %{parses-back}
// RUN: %layer-after llm-recompose %{parses-back}
// RUN: %layer-after llm-specialize %{parses-back}
// RUN: %layer-after llm-outline %{parses-back}
// RUN: %layer-after llm-fuse-elementwise %{parses-back}
// RUN: %layer-after llm-fuse-epilogue %{parses-back}
// RUN: %layer-after llm-fuse-siblings %{parses-back}
// RUN: %layer-after h100-fuse-prologue %{parses-back}
// RUN: %layer-after llm-narrow %{parses-back}
// RUN: %layer-after h100-narrow-operands %{parses-back}
// RUN: %layer-after llm-schedule %{parses-back}
// RUN: %layer-after convert-llm-to-tile %{parses-back}
// RUN: %layer-after plan-memory %{parses-back}
// RUN: %layer-after tile-pipeline %{parses-back}
// RUN: %layer-after convert-tile-to-nvvm %{parses-back}
// RUN: %layer-after convert-scalars-to-llvm %{parses-back}

// RUN: FileCheck %s --implicit-check-not='{{ (arith|llm|math|scf|tile)\.}}' < %t
// CHECK: llvm.func @attention
