// RUN: diecast-opt %s --llm-outline --llm-fuse-epilogue --llm-fuse-siblings \
// RUN:   | FileCheck %s --implicit-check-not=llm.fused_matmul

!row = tensor<?x8xf32>
!short = tensor<?x4xf32>
!weight = tensor<8x8xbf16>

// CHECK-LABEL: @queryKeyValue
// CHECK-DAG: %[[Q:.*]] = llm.weight "q"
// CHECK-DAG: %[[K:.*]] = llm.weight "k"
// CHECK-DAG: %[[V:.*]] = llm.weight "v"
// CHECK: %[[ALL:.*]]:3 = llm.fused_matmul
// CHECK: llm.part %[[Q]]
// CHECK: llm.part %[[K]]
// CHECK: math.exp
// CHECK: llm.part %[[V]]
// CHECK: return %[[ALL]]#0, %[[ALL]]#1, %[[ALL]]#2
func.func @queryKeyValue(%x: !row) -> (!row, !short, !short) {
  %q = llm.weight "q" : !weight
  %0 = llm.matmul %x, %q : (!row, !weight) -> !row
  %k = llm.weight "k" : tensor<4x8xbf16>
  %1 = llm.matmul %x, %k : (!row, tensor<4x8xbf16>) -> !short
  %2 = math.exp %1 : !short
  %v = llm.weight "v" : tensor<4x8xbf16>
  %3 = llm.matmul %x, %v : (!row, tensor<4x8xbf16>) -> !short
  return %0, %2, %3 : !row, !short, !short
}

// CHECK-LABEL: @twoInputs
// CHECK-COUNT-2: llm.fused_matmul
func.func @twoInputs(%x: !row, %y: !row) -> (!row, !row) {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.matmul %y, %w : (!row, !weight) -> !row
  return %0, %1 : !row, !row
}

// CHECK-LABEL: @twoTypes
// CHECK-COUNT-2: llm.fused_matmul
func.func @twoTypes(%x: !row) -> (!row, !row) {
  %a = llm.weight "a" : !weight
  %b = llm.weight "b" : tensor<8x8xf16>
  %0 = llm.matmul %x, %a : (!row, !weight) -> !row
  %1 = llm.matmul %x, %b : (!row, tensor<8x8xf16>) -> !row
  return %0, %1 : !row, !row
}

// CHECK-LABEL: @epilogueReadsTheSibling
// CHECK-COUNT-2: llm.fused_matmul
func.func @epilogueReadsTheSibling(%x: !row) -> (!row, !row) {
  %a = llm.weight "a" : !weight
  %b = llm.weight "b" : !weight
  %0 = llm.matmul %x, %a : (!row, !weight) -> !row
  %1 = llm.matmul %x, %b : (!row, !weight) -> !row
  %2 = arith.addf %0, %1 : !row
  return %0, %2 : !row, !row
}

// CHECK-LABEL: @nineParts
// CHECK: :8 = llm.fused_matmul
// CHECK: llm.fused_matmul
func.func @nineParts(%x: !row) -> (!row, !row, !row, !row, !row, !row, !row, !row, !row) {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.matmul %x, %w : (!row, !weight) -> !row
  %2 = llm.matmul %x, %w : (!row, !weight) -> !row
  %3 = llm.matmul %x, %w : (!row, !weight) -> !row
  %4 = llm.matmul %x, %w : (!row, !weight) -> !row
  %5 = llm.matmul %x, %w : (!row, !weight) -> !row
  %6 = llm.matmul %x, %w : (!row, !weight) -> !row
  %7 = llm.matmul %x, %w : (!row, !weight) -> !row
  %8 = llm.matmul %x, %w : (!row, !weight) -> !row
  return %0, %1, %2, %3, %4, %5, %6, %7, %8 : !row, !row, !row, !row, !row, !row, !row, !row, !row
}
