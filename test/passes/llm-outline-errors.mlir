// RUN: diecast-opt %s --llm-outline --split-input-file --verify-diagnostics

func.func @noWeight(%x: tensor<?x8xf32>, %w: tensor<4x8xf32>) -> tensor<?x4xf32> {
  // expected-error @+1 {{outside attention, a matmul's right operand must be a weight}}
  %0 = llm.matmul %x, %w : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// -----

func.func @storedHalves(%x: tensor<?x8xf32>) -> tensor<?x8xbf16> {
  // expected-error @+1 {{no kernel computes arith.truncf of 'tensor<?x8xbf16>'}}
  %0 = arith.truncf %x : tensor<?x8xf32> to tensor<?x8xbf16>
  return %0 : tensor<?x8xbf16>
}

// -----

func.func @noResult(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{no kernel computes tile.await_inputs, which gives no tensor}}
  tile.await_inputs
  return %x : tensor<?x8xf32>
}

// -----

func.func @tokensSecond(%x: tensor<?x8xf32>) -> tensor<8x?xf32> {
  // expected-error @+1 {{cannot be compiled outside attention, which must have the form softmax(mask(f(q k))) v}}
  %0 = llm.transpose %x [1, 0] : tensor<?x8xf32> to tensor<8x?xf32>
  return %0 : tensor<8x?xf32>
}

// -----

func.func @cacheInMap(%x: tensor<?x2x8xf32>) -> tensor<?x2x8xf32> {
  %cache = llm.kv_append %x to 0 : tensor<?x2x8xf32>
  // expected-error @+1 {{cannot be compiled outside attention}}
  %0 = math.exp %cache : tensor<?x2x8xf32>
  return %0 : tensor<?x2x8xf32>
}

// -----

func.func @cacheAsQuery(%x: tensor<?x2x8xf32>) -> tensor<?x2x8xf32> {
  %cache = llm.kv_append %x to 0 : tensor<?x2x8xf32>
  // expected-error @+1 {{cannot be compiled outside attention}}
  %0 = llm.attention %cache, %cache : tensor<?x2x8xf32> -> tensor<?x2x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %1 = llm.element %cache[%token, %head, %i] : tensor<?x2x8xf32>
    llm.yield %1
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : tensor<?x2x8xf32>
}

// -----

func.func @empty(%x: tensor<?x8xf32>) -> tensor<?x0xf32> {
  // expected-error @+1 {{'tensor<?x0xf32>' has no elements}}
  %0 = llm.slice %x from 8 : tensor<?x8xf32> to tensor<?x0xf32>
  return %0 : tensor<?x0xf32>
}

// -----

func.func @fixedPositions() -> tensor<4xf32> {
  // expected-error @+1 {{there is a position for each token, so the type must be tensor<?xf32>}}
  %0 = llm.positions : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @sumOfTokens(%x: tensor<?xf32>) -> tensor<1xf32> {
  // expected-error @+1 {{cannot reduce over tokens, since a step sees only its own}}
  %0 = llm.reduce %x by sum : tensor<?xf32> to tensor<1xf32>
  return %0 : tensor<1xf32>
}

// -----

func.func @normOfTokens(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{cannot reduce over tokens}}
  %0 = llm.rms_norm %x epsilon 0.0 : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @tableOfConditions(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{a constant must be a table of f32, not 'tensor<2xi1>'}}
  %first = arith.constant dense<[true, false]> : tensor<2xi1>
  %0 = arith.select %first, %x, %y : tensor<2xi1>, tensor<2xf32>
  return %0 : tensor<2xf32>
}
