// RUN: diecast-opt %s --llm-outline --llm-fuse-elementwise --llm-fuse-epilogue --h100-fold-norms \
// RUN:   --verify-diagnostics | FileCheck %s

!row = tensor<?x64xf32>
!weight = tensor<64x64xbf16>
#step = #llm.entry<tokens = 8>

// CHECK-LABEL: @afterMatmul
// CHECK: %[[X:.*]] = llm.fused_matmul
// CHECK-NOT: llm.map
// CHECK: %[[WEIGHTED:.*]], %[[SUMS:.*]] = llm.side_outputs %[[X]] span 32
// CHECK-SAME: to tensor<?x64xbf16>, tensor<2x8xf32>
// CHECK-NEXT: ^bb0(%{{.*}}: i32, %[[FEATURE:.*]]: i32, %[[VALUE:.*]]: f32):
// CHECK-NEXT: %[[GAIN:.*]] = llm.element %{{.*}}[%[[FEATURE]]]
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %[[VALUE]], %[[GAIN]]
// CHECK-NEXT: %[[SQUARE:.*]] = arith.mulf %[[VALUE]], %[[VALUE]]
// CHECK-NEXT: llm.yield %[[PRODUCT]], %[[SQUARE]]
// CHECK-NOT: llm.map
// CHECK: llm.fused_matmul
// CHECK: llm.fold sum 2
// CHECK: llm.element %[[SUMS]]
// CHECK: %[[FACTOR:.*]] = math.rsqrt
// CHECK: %[[ELEMENT:.*]] = llm.element %[[WEIGHTED]]
// CHECK-NEXT: arith.mulf %[[ELEMENT]], %[[FACTOR]]
func.func @afterMatmul(%x: !row) -> !row attributes {llm.entry = #step} {
  %w = llm.weight "w" : !weight
  %gain = llm.weight "gain" : tensor<64xf32>
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = arith.addf %0, %x : !row
  %2 = llm.rms_norm %1 epsilon 0.5 : !row
  %gains = llm.broadcast %gain : tensor<64xf32> to !row
  %3 = arith.mulf %2, %gains : !row
  %4 = llm.matmul %3, %w : (!row, !weight) -> !row
  return %4 : !row
}

// As in Gemma, where a norm comes before the residual. That kernel has whole rows.
// CHECK-LABEL: @afterMap
// CHECK: %[[X:.*]] = llm.map
// CHECK-NOT: llm.map
// CHECK: llm.side_outputs %[[X]] span 64 {{.*}} tensor<1x8xf32>
// CHECK-NOT: llm.map
func.func @afterMap(%x: !row) -> !row attributes {llm.entry = #step} {
  %w = llm.weight "w" : !weight
  %0 = llm.rms_norm %x epsilon 0.5 : !row
  // expected-remark @+1 {{no elementwise fusion}}
  %1 = arith.addf %0, %x : !row
  %2 = llm.rms_norm %1 epsilon 0.5 : !row
  %3 = llm.matmul %2, %w : (!row, !weight) -> !row
  return %3 : !row
}

// CHECK-LABEL: @half
// CHECK-NOT: llm.side_outputs
func.func @half(%x: !row) -> !row attributes {llm.entry = #step} {
  %w = llm.weight "w" : tensor<64x64xf16>
  %0 = llm.matmul %x, %w : (!row, tensor<64x64xf16>) -> !row
  %1 = arith.addf %0, %x : !row
  // expected-remark @+1 {{no norms fusion: a row that is not yet normalised could overflow f16}}
  %2 = llm.rms_norm %1 epsilon 0.5 : !row
  %3 = llm.matmul %2, %w : (!row, tensor<64x64xf16>) -> !row
  return %3 : !row
}

func.func @withBias(%x: !row) -> !row attributes {llm.entry = #step} {
  %w = llm.weight "w" : !weight
  %bias = llm.weight "bias" : tensor<64xf32>
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = arith.addf %0, %x : !row
  %2 = llm.rms_norm %1 epsilon 0.5 : !row
  %biases = llm.broadcast %bias : tensor<64xf32> to !row
  // expected-remark @+1 {{no norms fusion: it does more than scale each row}}
  %3 = arith.addf %2, %biases : !row
  %4 = llm.matmul %3, %w : (!row, !weight) -> !row
  return %4 : !row
}

func.func @secondReader(%x: !row) -> (!row, !row) attributes {llm.entry = #step} {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = arith.addf %0, %x : !row
  // expected-remark @+1 {{no norms fusion: it is read in another shape, or by a kernel that is no GEMM}}
  %2 = llm.rms_norm %1 epsilon 0.5 : !row
  %3 = llm.matmul %2, %w : (!row, !weight) -> !row
  return %2, %3 : !row, !row
}
