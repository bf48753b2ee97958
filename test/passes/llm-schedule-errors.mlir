// RUN: diecast-opt %s --llm-schedule --split-input-file --verify-diagnostics

// expected-error @+1 {{is no entry point; run llm-specialize first}}
func.func @forward() {
  return
}

// -----

func.func @vector(%x: f32) -> tensor<8xf32> attributes {llm.entry = #llm.entry<prefill, 128>} {
  // expected-error @+1 {{a reduction over a plain vector cannot be compiled; give it a first axis}}
  %0 = llm.map : tensor<8xf32> {
  ^bb0(%i: i32):
    llm.yield %x
  }
  return %0 : tensor<8xf32>
}

// -----

func.func @oddHead(%cache: tensor<?x2x12xf32>, %x: f32) -> tensor<?x2x12xf32>
    attributes {llm.entry = #llm.entry<prefill, 128>} {
  // expected-error @+1 {{a head size of 12 is no multiple of 8 up to 256}}
  %0 = llm.attention %cache, %cache : tensor<?x2x12xf32> -> tensor<?x2x12xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : tensor<?x2x12xf32>
}

// -----

func.func @wideHead(%cache: tensor<?x2x264xf32>, %x: f32) -> tensor<?x2x264xf32>
    attributes {llm.entry = #llm.entry<prefill, 128>} {
  // expected-error @+1 {{a head size of 264 is no multiple of 8 up to 256}}
  %0 = llm.attention %cache, %cache : tensor<?x2x264xf32> -> tensor<?x2x264xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : tensor<?x2x264xf32>
}
