// RUN: diecast-opt %s --llm-specialize='context=300 token-count=9 batch=8 steps=1,4,128 scores=128' \
// RUN:   | FileCheck %s --implicit-check-not=func.func --implicit-check-not=llm.sample
// RUN: diecast-opt %s --llm-specialize='context=300 token-count=99 steps=1' \
// RUN:   | FileCheck %s --check-prefix=ALL

// A lone token is its own output.
// CHECK-LABEL: func.func @step1(
// CHECK-SAME: #llm.entry<tokens = 1>
// CHECK-NOT: llm.select_outputs
// CHECK: %[[LOGITS:.*]] = llm.sample %{{.*}} among 9
// CHECK-NEXT: return %[[LOGITS]]

// CHECK-LABEL: func.func @step4
// CHECK-SAME: #llm.entry<tokens = 4, sequences = 4>
// CHECK: llm.sample %{{.*}} : tensor<4x10xf32, #llm.outputs>

// The outputs are selected before the head, through the cap that follows it.
// CHECK-LABEL: func.func @step128
// CHECK-SAME: #llm.entry<tokens = 128, sequences = 8>
// CHECK: %[[HIDDEN:.*]] = arith.addf
// CHECK: %[[OUTPUTS:.*]] = llm.select_outputs %[[HIDDEN]]
// CHECK: %[[HEAD:.*]] = llm.matmul %[[OUTPUTS]]
// CHECK: %[[CAPPED:.*]] = math.tanh %[[HEAD]] : tensor<8x10xf32, #llm.outputs>
// CHECK: llm.sample %[[CAPPED]]

// CHECK-LABEL: func.func @score128
// CHECK-SAME: #llm.entry<tokens = 128, sequences = 8, scores = true>
// CHECK: return %{{.*}} : tensor<?x10xf32>

// ALL: llm.sample %{{.*}} among 10

!row = tensor<?x8xf32>
func.func @forward(%ids: tensor<?xi32>) -> tensor<?x10xf32> {
  %table = llm.weight "table" : tensor<10x8xbf16>
  %x = llm.gather %table, %ids : (tensor<10x8xbf16>, tensor<?xi32>) -> !row
  %places = llm.weight "places" : tensor<300x8xbf16>
  %positions = llm.positions : tensor<?xf32>
  %rows = arith.fptosi %positions : tensor<?xf32> to tensor<?xi32>
  %place = llm.gather %places, %rows : (tensor<300x8xbf16>, tensor<?xi32>) -> !row
  %hidden = arith.addf %x, %place : !row
  %logits = llm.matmul %hidden, %table : (!row, tensor<10x8xbf16>) -> tensor<?x10xf32>
  %capped = math.tanh %logits : tensor<?x10xf32>
  return %capped : tensor<?x10xf32>
}
