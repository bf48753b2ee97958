// RUN: diecast-opt %s --llm-specialize='context=300 token-count=9 eos=2,5 buckets=128,512 batches=1,8' \
// RUN:   | FileCheck %s --implicit-check-not=func.func --implicit-check-not=llm.sample
// RUN: diecast-opt %s --llm-specialize='context=300 token-count=99' \
// RUN:   | FileCheck %s --check-prefix=ALL

// CHECK-LABEL: func.func @decode
// CHECK-SAME: #llm.entry<decode, 1>
// CHECK-NOT: llm.last_token
// CHECK: %[[LOGITS:.*]] = llm.sample %{{.*}} among 9 eos [2, 5]
// CHECK-NEXT: return %[[LOGITS]]

// CHECK-LABEL: func.func @decode8
// CHECK-SAME: #llm.entry<decode, 8>
// CHECK: llm.sample %{{.*}} : tensor<?x10xf32>

// Prefill takes the last token before the head, through the cap that follows it.
// CHECK-LABEL: func.func @prefill128
// CHECK-SAME: #llm.entry<prefill, 128>
// CHECK: %[[HIDDEN:.*]] = arith.addf
// CHECK: %[[LAST:.*]] = llm.last_token %[[HIDDEN]]
// CHECK: %[[HEAD:.*]] = llm.matmul %[[LAST]]
// CHECK: %[[CAPPED:.*]] = math.tanh %[[HEAD]] : tensor<1x10xf32>
// CHECK: llm.sample %[[CAPPED]]

// CHECK-LABEL: func.func @score128
// CHECK-SAME: #llm.entry<score, 128>
// CHECK: return %{{.*}} : tensor<?x10xf32>

// No bucket is larger than the context.
// CHECK-LABEL: func.func @prefill300
// CHECK: llm.sample
// CHECK-LABEL: func.func @score300

// ALL: llm.sample %{{.*}} among 10 eos []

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
