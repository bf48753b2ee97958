// RUN: diecast-opt %s --convert-llm-to-tile --split-input-file --verify-diagnostics

// expected-error @+1 {{is no entry point; run llm-specialize first}}
func.func @forward() {
  return
}

// -----

func.func @unscheduled() -> tensor<?x8xf32> attributes {llm.entry = #llm.entry<tokens = 128>} {
  // expected-error @+1 {{llm.splat has no schedule that makes it a kernel}}
  %0 = llm.splat 0.0 : tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// -----

func.func @floatInput(%x: tensor<?x8xf32>, %w: tensor<12x8xbf16>) -> tensor<?x12xf32>
    attributes {llm.entry = #llm.entry<tokens = 128>} {
  // expected-error @+1 {{the input of a GEMM must be a 16-bit tensor in memory}}
  %0 = llm.fused_matmul {schedule = #tile.gemm<tokens = 64, rows = 64, stages = 2>}
      : tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    %1 = llm.element %x[%token, %k] : tensor<?x8xf32>
    llm.yield %1
  } parts {
    llm.part %w : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return %0 : tensor<?x12xf32>
}

// -----

#schedule = #tile.attention<queries = 64, keys = 64, stages = 2, splits = 1, leastIterations = 1>
func.func @noCaches(%cache: tensor<?x2x8xf32>, %x: f32) -> tensor<?x2x8xf32>
    attributes {llm.entry = #llm.entry<tokens = 128>} {
  // expected-error @+1 {{keys and values must be 16-bit caches}}
  %0 = llm.attention %cache, %cache {schedule = #schedule}
      : tensor<?x2x8xf32> -> tensor<?x2x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : tensor<?x2x8xf32>
}

// -----

#rows = #tile.rows<layout = <4, lanes [1, 32], warps [4, 1]>, columns = 128, chunk = 128>
func.func @spanOfHalfARow() -> tensor<?x64xf32> attributes {llm.entry = #llm.entry<tokens = 8>} {
  // expected-error @+1 {{its kernel cannot store these side outputs}}
  %y = llm.map {schedule = #rows} : tensor<?x64xf32> {
  ^bb0(%token: i32, %feature: i32):
    %one = arith.constant 1.0 : f32
    llm.yield %one
  }
  %0, %1 = llm.side_outputs %y span 32 : tensor<?x64xf32> to tensor<?x64xbf16>, tensor<2x8xf32> {
  ^bb0(%token: i32, %feature: i32, %value: f32):
    llm.yield %value, %value
  }
  return %y : tensor<?x64xf32>
}
