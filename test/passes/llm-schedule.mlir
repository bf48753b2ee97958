// Which kind of schedule each op gets. SchedulesTest.cpp checks the numbers.
// RUN: %layer-after llm-narrow > %t
// RUN: diecast-opt %t --llm-schedule=context=4096 | FileCheck %s
// RUN: diecast-opt %t --llm-schedule=context=128 | FileCheck %s --check-prefix=UNSPLIT
// RUN: diecast-opt %t --llm-schedule='context=4096 sms=2' | FileCheck %s --check-prefix=UNSPLIT

// CHECK-LABEL: @decode
// CHECK: llm.map {schedule = #tile.rows
// CHECK: llm.fused_matmul {schedule = #tile.gemv
// CHECK: llm.attention {{.*}} #tile.attention<{{.*}} splits = {{([2-9]|[1-9][0-9]),}}
// CHECK-NOT: #tile.gemm

// The head of prefill has one token.
// CHECK-LABEL: @prefill128
// CHECK: llm.fused_matmul {schedule = #tile.gemm
// CHECK: llm.attention {{.*}} splits = 1,
// CHECK: llm.fused_matmul {schedule = #tile.gemv{{.*}} : tensor<1x101xf32>

// CHECK-LABEL: @score128
// CHECK-NOT: #tile.gemv

// UNSPLIT-LABEL: @decode
// UNSPLIT: llm.attention {{.*}} splits = 1,
// UNSPLIT-LABEL: @prefill128
