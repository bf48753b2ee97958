// RUN: diecast-opt %s --llm-outline --llm-schedule --split-input-file --verify-diagnostics

// expected-error @+1 {{is no entry point; run llm-specialize first}}
func.func @forward() {
  return
}

// -----

func.func @vector(%x: f32) -> tensor<8xf32> attributes {llm.entry = #llm.entry<tokens = 128>} {
  // expected-error @+1 {{a reduction over a plain vector cannot be compiled; give it a first axis}}
  %0 = llm.map : tensor<8xf32> {
  ^bb0(%i: i32):
    llm.yield %x
  }
  return %0 : tensor<8xf32>
}

// -----

func.func @floatWeight(%x: tensor<?x8xf32>) -> tensor<?x4xf32>
    attributes {llm.entry = #llm.entry<tokens = 128>} {
  %w = llm.weight "w" : tensor<4x8xf32>
  // expected-error @+1 {{the H100 multiplies only by bf16 or f16 weights; use --target cpu}}
  %0 = llm.matmul %x, %w : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
