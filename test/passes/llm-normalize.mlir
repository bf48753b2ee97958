// RUN: diecast-opt %s --llm-normalize | FileCheck %s

!row = tensor<?x4xf32>
!column = tensor<?x1xf32>

// CHECK-LABEL: @uniformConstant
// CHECK-NEXT: llm.splat 2.000000e+00 : tensor<?x2x2xf32>
// CHECK-NEXT: return
func.func @uniformConstant() -> tensor<?x2x2xf32> {
  %0 = arith.constant dense<2.0> : tensor<4xf32>
  %1 = llm.broadcast %0 : tensor<4xf32> to !row
  %2 = llm.reshape %1 : !row to tensor<?x2x2xf32>
  %3 = llm.transpose %2 [0, 2, 1] : tensor<?x2x2xf32> to tensor<?x2x2xf32>
  return %3 : tensor<?x2x2xf32>
}

// CHECK-LABEL: @table
// CHECK-NEXT: arith.constant
func.func @table() -> tensor<2xf32> {
  %0 = arith.constant dense<[2.0, 3.0]> : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// CHECK-LABEL: @broadcastComesLast
// CHECK-NEXT: %[[EXP:.*]] = math.exp %arg0 : tensor<?x1xf32>
// CHECK-NEXT: llm.broadcast %[[EXP]]
func.func @broadcastComesLast(%x: !column) -> !row {
  %0 = llm.broadcast %x : !column to !row
  %1 = math.exp %0 : !row
  return %1 : !row
}

// CHECK-LABEL: @divideByNumber
// CHECK-NEXT: %[[QUARTER:.*]] = llm.splat 2.500000e-01
// CHECK-NEXT: arith.mulf %arg0, %[[QUARTER]]
func.func @divideByNumber(%x: !row) -> !row {
  %four = llm.splat 4.0 : !row
  %0 = arith.divf %x, %four : !row
  return %0 : !row
}

// CHECK-LABEL: @divideByRoot
// CHECK-NEXT: %[[INVERSE:.*]] = math.rsqrt %arg1
// CHECK-NEXT: %[[FACTOR:.*]] = llm.broadcast %[[INVERSE]]
// CHECK-NEXT: arith.mulf %arg0, %[[FACTOR]]
func.func @divideByRoot(%x: !row, %y: !column) -> !row {
  %0 = math.sqrt %y : !column
  %1 = llm.broadcast %0 : !column to !row
  %2 = arith.divf %x, %1 : !row
  return %2 : !row
}

// The inverse of one would overflow, and that of the other would lose bits.
// CHECK-LABEL: @extremeDivisors
// CHECK-COUNT-2: arith.divf
func.func @extremeDivisors(%x: !row) -> !row {
  %tiny = llm.splat 1.0e-40 : !row
  %huge = llm.splat 3.0e38 : !row
  %0 = arith.divf %x, %tiny : !row
  %1 = arith.divf %0, %huge : !row
  return %1 : !row
}

// CHECK-LABEL: @unitFactors
// CHECK-NEXT: %[[NEGATED:.*]] = arith.negf %arg0
// CHECK-NEXT: return %[[NEGATED]]
func.func @unitFactors(%x: !row) -> !row {
  %one = llm.splat 1.0 : !row
  %minusOne = llm.splat -1.0 : !row
  %0 = arith.mulf %one, %x : !row
  %1 = arith.mulf %0, %minusOne : !row
  return %1 : !row
}

// CHECK-LABEL: @powers
// CHECK: %[[SQUARE:.*]] = arith.mulf %arg0, %arg0
// CHECK: %[[PART:.*]] = arith.mulf %[[SQUARE]], %[[SQUARE]]
// CHECK: %[[CUBE:.*]] = arith.mulf %[[PART]], %[[SQUARE]]
// CHECK: %[[ROOT:.*]] = math.sqrt %[[CUBE]]
// CHECK: %[[INVERSE:.*]] = math.rsqrt %[[ROOT]]
// CHECK: math.powf %[[INVERSE]]
func.func @powers(%x: !row) -> !row {
  %two = llm.splat 2.0 : !row
  %three = llm.splat 3.0 : !row
  %half = llm.splat 0.5 : !row
  %minusHalf = llm.splat -0.5 : !row
  %other = llm.splat 2.5 : !row
  %0 = math.powf %x, %two : !row
  %1 = math.powf %0, %three : !row
  %2 = math.powf %1, %half : !row
  %3 = math.powf %2, %minusHalf : !row
  %4 = math.powf %3, %other : !row
  return %4 : !row
}

// CHECK-LABEL: @reciprocals
// CHECK: %[[GATED:.*]] = arith.divf %arg0, %arg1
// CHECK: %[[AGAIN:.*]] = arith.divf %[[GATED]], %arg1
// CHECK: return %[[AGAIN]]
func.func @reciprocals(%x: !row, %y: !row) -> !row {
  %one = llm.splat 1.0 : !row
  %minusOne = llm.splat -1.0 : !row
  %0 = arith.divf %one, %y : !row
  %1 = arith.mulf %x, %0 : !row
  %2 = math.powf %y, %minusOne : !row
  %3 = arith.mulf %2, %1 : !row
  %4 = math.powf %3, %one : !row
  return %4 : !row
}

// CHECK-LABEL: @sharedReciprocal
// CHECK: arith.divf
// CHECK-NOT: arith.divf
// CHECK: return
func.func @sharedReciprocal(%x: !row, %y: !row) -> !row {
  %one = llm.splat 1.0 : !row
  %0 = arith.divf %one, %y : !row
  %1 = arith.mulf %x, %0 : !row
  %2 = arith.mulf %1, %0 : !row
  return %2 : !row
}
