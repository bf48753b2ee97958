// RUN: diecast-opt %s --llm-quantize='bits=4 group=64' | FileCheck %s
// RUN: diecast-opt %s --llm-quantize | FileCheck %s --check-prefix=OFF
// RUN: not diecast-opt %s --llm-quantize='bits=3' 2>&1 | FileCheck %s --check-prefix=REFUSED
// RUN: not diecast-opt %s --llm-quantize='bits=4 group=48' 2>&1 | FileCheck %s --check-prefix=REFUSED

// OFF-NOT: quantized
// REFUSED: weights take 4 or 8 bits, in groups of 32, 64, 128 or 0 for a row

!row = tensor<?x64xf32>
!weight = tensor<64x64xbf16>

// A table that is only looked up stays as it is, and the head keeps 8 bits.
// CHECK-LABEL: @untied
// CHECK: "table" : tensor<64x64xbf16>
// CHECK: "inner" : tensor<64x64xbf16, #llm.quantized<bits = 4, group = 64>>
// CHECK: "head" : tensor<64x64xbf16, #llm.quantized<bits = 8, group = 64>>
func.func @untied(%ids: tensor<?xi32>) -> !row {
  %table = llm.weight "table" : !weight
  %inner = llm.weight "inner" : !weight
  %head = llm.weight "head" : !weight
  %0 = llm.gather %table, %ids : (!weight, tensor<?xi32>) -> !row
  %1 = llm.matmul %0, %inner : (!row, !weight) -> !row
  %2 = llm.matmul %1, %head : (!row, !weight) -> !row
  return %2 : !row
}

// CHECK-LABEL: @tied
// CHECK-COUNT-2: "table" : tensor<64x64xbf16, #llm.quantized<bits = 8, group = 64>>
func.func @tied(%ids: tensor<?xi32>) -> !row {
  %table = llm.weight "table" : !weight
  %head = llm.weight "table" : !weight
  %0 = llm.gather %table, %ids : (!weight, tensor<?xi32>) -> !row
  %1 = llm.matmul %0, %head : (!row, !weight) -> !row
  return %1 : !row
}
