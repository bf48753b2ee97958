// RUN: diecast-opt %s --llm-specialize=context=64 --split-input-file --verify-diagnostics

// expected-error @+1 {{a model is a module with one function, @forward, or with that and its drafter, @draft}}
module {
  func.func private @backward()
}

// -----

// expected-error @+1 {{@forward must take tensor<?xi32> ids and return tensor<?xNxf32> logits}}
func.func @forward(%ids: tensor<?xi64>) -> tensor<?x8xf32> {
  %0 = llm.splat 0.0 : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{@forward must take tensor<?xi32> ids and return tensor<?xNxf32> logits}}
func.func private @forward(tensor<?xi32>) -> tensor<?x8xf32>

// -----

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %0 = llm.splat 0.0 : tensor<?x8xf32>
  // expected-error @+1 {{must return each token's logits, and leave llm.sample to the compiler}}
  %1 = llm.sample %0 among 8 : tensor<?x8xf32>
  return %1 : tensor<?x8xf32>
}

// -----

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %0 = llm.splat 0.0 : tensor<?x8xf32>
  // expected-error @+1 {{leave llm.select_outputs to the compiler}}
  %1 = llm.select_outputs %0 : tensor<?x8xf32> to tensor<1x8xf32, #llm.outputs>
  %2 = llm.broadcast %1 : tensor<1x8xf32, #llm.outputs> to tensor<?x8xf32>
  return %2 : tensor<?x8xf32>
}

// -----

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %table = llm.weight "table" : tensor<64x8xf32>
  %rows = arith.muli %ids, %ids : tensor<?xi32>
  // expected-error @+1 {{a table can be read only at the tokens' ids or positions}}
  %0 = llm.gather %table, %rows : (tensor<64x8xf32>, tensor<?xi32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %table = llm.weight "table" : tensor<63x8xf32>
  %positions = llm.positions : tensor<?xf32>
  %rows = arith.fptosi %positions : tensor<?xf32> to tensor<?xi32>
  // expected-error @+1 {{'tensor<63x8xf32>' lacks a row for each of 64 positions}}
  %0 = llm.gather %table, %rows : (tensor<63x8xf32>, tensor<?xi32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %x = llm.splat 0.0 : tensor<?x2x8xf32>
  %keys = llm.kv_append %x to 3 : tensor<?x2x8xf32>
  // expected-error @+1 {{cache 3 is appended to twice}}
  %values = llm.kv_append %x to 3 : tensor<?x2x8xf32>
  %0 = llm.splat 0.0 : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x8xf32> {
  %a = llm.weight "w" : tensor<8xf32>
  // expected-error @+1 {{the weight "w" has two types}}
  %b = llm.weight "w" : tensor<8xbf16>
  %0 = llm.splat 0.0 : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

// expected-error @+1 {{and the features that the drafter takes}}
func.func @forward(%ids: tensor<?xi32>) -> tensor<?x4xf32> {
  %logits = llm.splat 0.0 : tensor<?x4xf32>
  return %logits : tensor<?x4xf32>
}
func.func @draft(%ids: tensor<?xi32>, %x: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xf32>) {
  return %x, %x : tensor<?x4xf32>, tensor<?x4xf32>
}
