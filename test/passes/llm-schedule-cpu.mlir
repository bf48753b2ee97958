// RUN: %layer-after llm-narrow --target cpu > %t
// RUN: diecast-opt %t --llm-schedule-cpu='avx512 vnni' | FileCheck %s

// CHECK: module attributes
// CHECK-SAME: +avx512f{{.*}}+avx512vnni"
// CHECK-LABEL: @step1{{[( ]}}
// CHECK: llm.fused_matmul {schedule = #plan.tasks<rows = 1,
// CHECK: llm.attention {{.*}} {schedule = #plan.tasks<rows = 2, panels = 1, span = 64,
// CHECK-LABEL: @step128
// CHECK: llm.fused_matmul {schedule = #plan.tasks<rows = 12,
// CHECK: llm.attention {{.*}} {schedule = #plan.tasks<rows = 12, panels = 1, span = 256,

// AVX2 has half the registers.
// RUN: diecast-opt %t --llm-schedule-cpu=vnni | FileCheck %s --check-prefix=AVX2
// AVX2: "+avx2,+fma,+f16c,+avxvnni"
// AVX2-LABEL: @step128
// AVX2: llm.fused_matmul {schedule = #plan.tasks<rows = 6,
// AVX2: llm.attention {{.*}} {schedule = #plan.tasks<rows = 6,

// There, quantized weights are unpacked once for a tall tile.
// RUN: %layer-after llm-narrow --target cpu --quant int4 | diecast-opt --llm-schedule-cpu | FileCheck %s --check-prefix=TALL
// TALL-LABEL: @step128
// TALL: llm.fused_matmul {schedule = #plan.tasks<rows = 64,

// A schedule that the module already names is kept, whatever the candidate.
// RUN: sed 's/^module {/module attributes {plan.schedules = {gemv_128x64 = {rows = 1, panels = 2, span = 3, prefetch = 77}}} {/' %t \
// RUN:   | diecast-opt --llm-schedule-cpu=candidate=3 | FileCheck %s --check-prefix=GIVEN
// GIVEN-LABEL: @step1{{[( ]}}
// GIVEN: llm.fused_matmul {schedule = #plan.tasks<rows = 1, panels = 2, span = 3, prefetch = 77>
// GIVEN: llm.fused_matmul {schedule = #plan.tasks<rows = 1, panels = 1, span = 1, prefetch = 0>
