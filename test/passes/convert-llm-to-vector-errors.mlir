// RUN: diecast-opt %s --llm-outline --llm-schedule-cpu --convert-llm-to-vector \
// RUN:   --split-input-file --verify-diagnostics

// expected-error @+1 {{is no entry point; run llm-specialize first}}
func.func @forward() {
  return
}

// -----

!heads = tensor<?x1x8xf32>

func.func @oneCache(%ids: tensor<?xi32>) -> !heads attributes {llm.entry = #llm.entry<tokens = 128>} {
  %cache = llm.map : !heads into #llm.cache<0> {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  }
  // expected-error @+1 {{keys and values must each be a cache of their own}}
  %0 = llm.attention %cache, %cache : !heads -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : !heads
}

// -----

func.func @vector() -> tensor<8xf32> attributes {llm.entry = #llm.entry<tokens = 128>} {
  // expected-error @+1 {{llm.map has no schedule that makes it a kernel}}
  %0 = llm.map : tensor<8xf32> {
  ^bb0(%i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  }
  return %0 : tensor<8xf32>
}
