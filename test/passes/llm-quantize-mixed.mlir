// RUN: diecast-opt %s --llm-quantize='quant=int4 mixed' | FileCheck %s
// RUN: not diecast-opt %s --llm-quantize='quant=int8 mixed' 2>&1 | FileCheck %s --check-prefix=REFUSED
// REFUSED: mixed formats start from int4 in groups of 32

!narrow = tensor<?x64xf32>
!wide = tensor<?x128xf32>

// The 20,480 weights of the layer have 5,120 bits to spare. They go to the matrix that has no
// sibling, and do not reach for the others.
// CHECK-LABEL: @gated
// CHECK: "table" as embedding : tensor<32x64xbf16, #llm.quantized<int6, group = 32, {{.*}}in_scales
// CHECK: "gate" : tensor<128x64xbf16, #llm.quantized<int4, group = 32, {{.*}}in_scales
// CHECK: "up" : tensor<128x64xbf16, #llm.quantized<int4, group = 32, {{.*}}in_scales
// CHECK: "out" : tensor<64x64xbf16, #llm.quantized<int5, group = 32, {{.*}}in_scales
// CHECK: "head" as head : tensor<32x64xbf16, #llm.quantized<int6, group = 32, {{.*}}in_scales
func.func @gated(%ids: tensor<?xi32>) -> (!wide, tensor<?x32xf32>) {
  %table = llm.weight "table" as embedding : tensor<32x64xbf16>
  %gate = llm.weight "gate" : tensor<128x64xbf16>
  %up = llm.weight "up" : tensor<128x64xbf16>
  %out = llm.weight "out" : tensor<64x64xbf16>
  %head = llm.weight "head" as head : tensor<32x64xbf16>
  %x = llm.gather %table, %ids : (tensor<32x64xbf16>, tensor<?xi32>) -> !narrow
  %y = llm.matmul %x, %out : (!narrow, tensor<64x64xbf16>) -> !narrow
  %g = llm.matmul %y, %gate : (!narrow, tensor<128x64xbf16>) -> !wide
  %u = llm.matmul %y, %up : (!narrow, tensor<128x64xbf16>) -> !wide
  %h = arith.mulf %g, %u : !wide
  %z = arith.addf %x, %y : !narrow
  %logits = llm.matmul %z, %head : (!narrow, tensor<32x64xbf16>) -> tensor<?x32xf32>
  return %h, %logits : !wide, tensor<?x32xf32>
}
