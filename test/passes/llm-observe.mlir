// RUN: diecast-opt %s --llm-observe | FileCheck %s

!tokens = tensor<?x64xf32>
!routes = tensor<?x64xf32, #llm.routed<2>>
!weight = tensor<64x64xbf16>

// Matrices of one input share one observation.
// CHECK-LABEL: @siblings
// CHECK-SAME: (%[[X:[^:]*]]:
// CHECK: llm.observe %[[X]] for ["gate", "up"]
// CHECK-NOT: llm.observe
// CHECK: %[[H:.*]] = arith.mulf
// CHECK-NEXT: llm.observe %[[H]] for ["down"]
func.func @siblings(%x: !tokens) -> !tokens {
  %gate = llm.weight "gate" : !weight
  %up = llm.weight "up" : !weight
  %down = llm.weight "down" : !weight
  %g = llm.matmul %x, %gate : (!tokens, !weight) -> !tokens
  %u = llm.matmul %x, %up : (!tokens, !weight) -> !tokens
  %h = arith.mulf %g, %u : !tokens
  %y = llm.matmul %h, %down : (!tokens, !weight) -> !tokens
  return %y : !tokens
}

// A router is not quantized, and each expert has its own rows.
// CHECK-LABEL: @experts
// CHECK-NOT: llm.observe
// CHECK: %[[GROUPS:[a-z0-9]*]] = llm.route
// CHECK: llm.observe %{{.*}} groups(%[[GROUPS]] : tensor<4x3xi32>) for ["stack"]
func.func @experts(%x: !tokens) -> !routes {
  %router = llm.weight "router" as router : tensor<4x64xbf16>
  %stack = llm.weight "stack" : tensor<4x64x64xbf16>
  %scores = llm.matmul %x, %router : (!tokens, tensor<4x64xbf16>) -> tensor<?x4xf32>
  %r:5 = llm.route %scores choices 2 : tensor<?x4xf32>
  %rows = llm.gather %x, %r#2 : (!tokens, tensor<?xi32, #llm.routed<2>>) -> !routes
  %y = llm.grouped_matmul %rows, %stack, %r#4 : (!routes, tensor<4x64x64xbf16>, tensor<4x3xi32>) -> !routes
  return %y : !routes
}
