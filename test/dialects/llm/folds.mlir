// RUN: diecast-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: @thereAndBack
// CHECK-NEXT: return %arg0
func.func @thereAndBack(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %0 = llm.reshape %x : tensor<?x8xf32> to tensor<?x2x4xf32>
  %1 = llm.transpose %0 [1, 2, 0] : tensor<?x2x4xf32> to tensor<2x4x?xf32>
  %2 = llm.transpose %1 [2, 0, 1] : tensor<2x4x?xf32> to tensor<?x2x4xf32>
  %3 = llm.reshape %2 : tensor<?x2x4xf32> to tensor<?x8xf32>
  return %3 : tensor<?x8xf32>
}

// The two permutations do not commute, and no size tells the axes apart.
// CHECK-LABEL: @transposes
// CHECK-NEXT: llm.transpose %arg0 [1, 2, 0]
// CHECK-NEXT: return
func.func @transposes(%x: tensor<4x4x4xf32>) -> tensor<4x4x4xf32> {
  %0 = llm.transpose %x [1, 0, 2] : tensor<4x4x4xf32> to tensor<4x4x4xf32>
  %1 = llm.transpose %0 [0, 2, 1] : tensor<4x4x4xf32> to tensor<4x4x4xf32>
  return %1 : tensor<4x4x4xf32>
}

// CHECK-LABEL: @chains
// CHECK-NEXT: llm.repeat %arg0 : tensor<2x1xf32> to tensor<12x1xf32>
// CHECK-NEXT: llm.broadcast %0 : tensor<12x1xf32> to tensor<?x12x4xf32>
// CHECK-NEXT: return
func.func @chains(%x: tensor<2x1xf32>) -> tensor<?x12x4xf32> {
  %0 = llm.repeat %x : tensor<2x1xf32> to tensor<4x1xf32>
  %1 = llm.repeat %0 : tensor<4x1xf32> to tensor<12x1xf32>
  %2 = llm.broadcast %1 : tensor<12x1xf32> to tensor<12x4xf32>
  %3 = llm.broadcast %2 : tensor<12x4xf32> to tensor<?x12x4xf32>
  return %3 : tensor<?x12x4xf32>
}

// CHECK-LABEL: @constantsStayInTheirRegion
// CHECK-NEXT: llm.map
// CHECK: arith.constant
func.func @constantsStayInTheirRegion() -> tensor<?x8xf32> {
  %0 = llm.map : tensor<?x8xf32> {
  ^bb0(%row: i32, %column: i32):
    %one = arith.constant 1.0 : f32
    llm.yield %one
  }
  return %0 : tensor<?x8xf32>
}
