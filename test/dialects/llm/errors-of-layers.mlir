// The verifiers of experts and of recurrent layers.
// RUN: diecast-opt %s --split-input-file --verify-diagnostics

func.func @f(%scores: tensor<?x4xf32>) {
  // expected-error @+1 {{needs scores of 5 to 1024 experts}}
  %r:5 = llm.route %scores choices 5 : tensor<?x4xf32>
  return
}

// -----

func.func @f(%scores: tensor<?x4xf32>, %rows: tensor<?x8xf32, #llm.routed<2>>, %x: tensor<?x8xf32>) {
  %r:5 = llm.route %scores choices 2 : tensor<?x4xf32>
  // expected-error @+1 {{gives a row for each id}}
  %0 = llm.gather %x, %r#2 : (tensor<?x8xf32>, tensor<?xi32, #llm.routed<2>>) -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%scores: tensor<?x4xf32>, %rows: tensor<?x8xf32, #llm.routed<2>>, %stack: tensor<4x8x8xbf16>, %groups: tensor<4x3xi32>) {
  // expected-error @+1 {{needs the groups of a route}}
  %0 = llm.grouped_matmul %rows, %stack, %groups : (tensor<?x8xf32, #llm.routed<2>>, tensor<4x8x8xbf16>, tensor<4x3xi32>) -> tensor<?x8xf32, #llm.routed<2>>
  return
}

// -----

func.func @f(%scores: tensor<?x4xf32>, %rows: tensor<?x8xf32, #llm.routed<2>>, %stack: tensor<3x8x8xbf16>) {
  %r:5 = llm.route %scores choices 2 : tensor<?x4xf32>
  // expected-error @+1 {{[routes, K] and [experts, N, K]}}
  %0 = llm.grouped_matmul %rows, %stack, %r#4 : (tensor<?x8xf32, #llm.routed<2>>, tensor<3x8x8xbf16>, tensor<4x3xi32>) -> tensor<?x8xf32, #llm.routed<2>>
  return
}

// -----

func.func @f(%scores: tensor<?x4xf32>, %rows: tensor<?x8xf32, #llm.routed<2>>) {
  %r:5 = llm.route %scores choices 2 : tensor<?x4xf32>
  // expected-error @+1 {{the places of one route to tokens}}
  %0 = llm.combine %rows, %r#0, %r#1 : (tensor<?x8xf32, #llm.routed<2>>, tensor<?x2xf32>, tensor<?x2xi32>) -> tensor<?x8xf32, #llm.routed<2>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{is a stack, which only a grouped matmul takes}}
  %0 = llm.weight "w" : tensor<2x8x8xf32>
  %1 = arith.negf %0 : tensor<2x8x8xf32>
  return
}

// -----

func.func @f() {
  %stack = llm.weight "w" : tensor<4x8x8xbf16>
  // expected-error @+1 {{just if it has the groups of their route}}
  %0 = llm.fused_matmul : tensor<?x8xf32> input {
  ^bb0(%token: i32, %k: i32):
    %x = arith.sitofp %k : i32 to f32
    llm.yield %x
  } parts {
    llm.part %stack : tensor<4x8x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @f(%x: tensor<?x2x8xf32>) {
  // expected-error @+1 {{looks back only into a cache}}
  %0 = llm.delay %x by 1 : tensor<?x2x8xf32>
  return
}

// -----

func.func @f(%gates: tensor<?x4xf32>, %x: f32) {
  // expected-error @+1 {{needs a decay and a strength for each head}}
  %0 = llm.delta_rule %gates, %gates keys 2 x 8 to 0 : tensor<?x4xf32> -> tensor<?x2x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } key {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } value {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  }
  return
}

// -----

func.func @f(%gates: tensor<?x4xf32>, %x: f32) {
  // expected-error @+1 {{4 heads do not divide into 3 groups}}
  %0 = llm.delta_rule %gates, %gates keys 3 x 8 to 0 : tensor<?x4xf32> -> tensor<?x4x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } key {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } value {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  }
  return
}

// -----

func.func @f(%gates: tensor<?x4xf32>, %x: f32) {
  // expected-error @+1 {{a size of 136 is no multiple of 8 up to 128}}
  %0 = llm.delta_rule %gates, %gates keys 2 x 136 to 0 : tensor<?x4xf32> -> tensor<?x4x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } key {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } value {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  }
  return
}
