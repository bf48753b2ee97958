// RUN: diecast-opt %s --split-input-file --verify-diagnostics

func.func @weightOfRankFour() {
  // expected-error @+1 {{must be a vector, a matrix or a stack with at least one element}}
  %0 = llm.weight "w" : tensor<2x2x2x2xf32>
  return
}

// -----

func.func @emptyWeight() {
  // expected-error @+1 {{must be a vector, a matrix or a stack with at least one element}}
  %0 = llm.weight "w" : tensor<0x2xf32>
  return
}

// -----

func.func @gatherWidth(%a: tensor<5x8xf32>, %b: tensor<?xi32>) {
  // expected-error @+1 {{gives 'tensor<?x8xf32>', not 'tensor<?x9xf32>'}}
  %0 = llm.gather %a, %b : (tensor<5x8xf32>, tensor<?xi32>) -> tensor<?x9xf32>
  return
}

// -----

func.func @gatherColumnsCount(%a: tensor<?x8xf32>, %b: tensor<7xf32>) {
  // expected-error @+1 {{needs a known number of columns, and an index for each}}
  %0 = llm.gather_columns %a, %b : tensor<?x8xf32>, tensor<7xf32>
  return
}

// -----

func.func @matmulDepth(%a: tensor<?x8xf32>, %b: tensor<8x4xf32>) {
  // expected-error @+1 {{needs operands of the shapes [..., M, K] and [..., N, K]}}
  %0 = llm.matmul %a, %b : (tensor<?x8xf32>, tensor<8x4xf32>) -> tensor<?x4xf32>
  return
}

// -----

func.func @matmulBatch(%a: tensor<2x?x8xf32>, %b: tensor<1x4x8xf32>) {
  // expected-error @+1 {{needs operands of the shapes [..., M, K] and [..., N, K]}}
  %0 = llm.matmul %a, %b : (tensor<2x?x8xf32>, tensor<1x4x8xf32>) -> tensor<2x?x4xf32>
  return
}

// -----

func.func @matmulOfVectors(%a: tensor<8xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{needs operands of the shapes [..., M, K] and [..., N, K]}}
  %0 = llm.matmul %a, %b : (tensor<8xf32>, tensor<8xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @matmulResult(%a: tensor<?x8xf32>, %b: tensor<4x8xf32>) {
  // expected-error @+1 {{gives 'tensor<?x4xf32>'}}
  %0 = llm.matmul %a, %b : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @reduceScalar(%x: tensor<f32>) {
  // expected-error @+1 {{needs an axis to reduce}}
  %0 = llm.reduce %x by sum : tensor<f32> to tensor<f32>
  return
}

// -----

func.func @reduceDropsAxis(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{gives 'tensor<?x1xf32>'}}
  %0 = llm.reduce %x by max : tensor<?x8xf32> to tensor<?xf32>
  return
}

// -----

func.func @reshapeCount(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot view 'tensor<?x8xf32>' as 'tensor<?x3x3xf32>'}}
  %0 = llm.reshape %x : tensor<?x8xf32> to tensor<?x3x3xf32>
  return
}

// -----

func.func @reshapeMovesTokens(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot view}}
  %0 = llm.reshape %x : tensor<?x8xf32> to tensor<8x?xf32>
  return
}

// -----

func.func @reshapeConverts(%x: tensor<8xbf16>) {
  // expected-error @+1 {{cannot view}}
  %0 = llm.reshape %x : tensor<8xbf16> to tensor<2x4xf32>
  return
}

// -----

func.func @transposeRepeatsAxis(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{needs a permutation of 2 axes}}
  %0 = llm.transpose %x [0, 0] : tensor<4x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @transposeResult(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{gives 'tensor<4x2xf32>'}}
  %0 = llm.transpose %x [1, 0] : tensor<2x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @broadcastSize(%x: tensor<2xf32>) {
  // expected-error @+1 {{cannot stretch 'tensor<2xf32>' to 'tensor<?x4xf32>'}}
  %0 = llm.broadcast %x : tensor<2xf32> to tensor<?x4xf32>
  return
}

// -----

func.func @broadcastDropsAxis(%x: tensor<1x4xf32>) {
  // expected-error @+1 {{cannot stretch}}
  %0 = llm.broadcast %x : tensor<1x4xf32> to tensor<4xf32>
  return
}

// -----

func.func @sliceTokens(%x: tensor<?xf32>) {
  // expected-error @+1 {{needs a last axis of known size, which 'tensor<?xf32>' lacks}}
  %0 = llm.slice %x from 0 : tensor<?xf32> to tensor<2xf32>
  return
}

// -----

func.func @slicePastEnd(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{takes 4 from 5 of only 8}}
  %0 = llm.slice %x from 5 : tensor<?x8xf32> to tensor<?x4xf32>
  return
}

// -----

func.func @sliceBeforeStart(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{takes 4 from -1 of only 8}}
  %0 = llm.slice %x from -1 : tensor<?x8xf32> to tensor<?x4xf32>
  return
}

// -----

func.func @sliceRows(%x: tensor<3x8xf32>) {
  // expected-error @+1 {{gives 'tensor<3x4xf32>'}}
  %0 = llm.slice %x from 0 : tensor<3x8xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @repeatFraction(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{must multiply the first size by a whole number and keep the others}}
  %0 = llm.repeat %x : tensor<2x8xf32> to tensor<3x8xf32>
  return
}

// -----

func.func @concatRows(%a: tensor<2x4xf32>, %b: tensor<3x4xf32>) {
  // expected-error @+1 {{joins tensors that differ before the last axis}}
  %0 = llm.concat %a, %b : (tensor<2x4xf32>, tensor<3x4xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @concatResult(%a: tensor<?x4xf32>, %b: tensor<?x3xf32>) {
  // expected-error @+1 {{gives 'tensor<?x7xf32>'}}
  %0 = llm.concat %a, %b : (tensor<?x4xf32>, tensor<?x3xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @appendHeadsFirst(%x: tensor<2x?x8xf32>) {
  // expected-error @+1 {{needs the shape [tokens, heads, size]}}
  %0 = llm.kv_append %x to 0 : tensor<2x?x8xf32>
  return
}

// -----

func.func @outputsOfNoTokens(%x: tensor<4x8xf32>) {
  // expected-error @+1 {{needs tokens on the first axis}}
  %0 = llm.select_outputs %x : tensor<4x8xf32> to tensor<1x8xf32, #llm.outputs>
  return
}

// -----

func.func @outputsWithoutEncoding(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{must give a known number of #llm.outputs}}
  %0 = llm.select_outputs %x : tensor<?x8xf32> to tensor<4x8xf32>
  return
}

// -----

func.func @outputsResult(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{gives 'tensor<4x8xf32, #llm.outputs>'}}
  %0 = llm.select_outputs %x : tensor<?x8xf32> to tensor<4x7xf32, #llm.outputs>
  return
}

// -----

func.func @ropeHeadsFirst(%x: tensor<2x?x8xf32>, %f: tensor<4xf32>) {
  // expected-error @+1 {{needs the shape [tokens, heads, size]}}
  %0 = llm.rope %x, %f : tensor<2x?x8xf32>, tensor<4xf32>
  return
}

// -----

func.func @emptyWindow(%x: tensor<2x?x?xf32>) {
  // expected-error @+1 {{attribute 'window' failed to satisfy constraint}}
  %0 = llm.mask %x window 0 : tensor<2x?x?xf32>
  return
}

// -----

func.func @ropeFrequencies(%x: tensor<?x2x8xf32>, %f: tensor<8xf32>) {
  // expected-error @+1 {{8 frequencies do not turn a head of 8}}
  %0 = llm.rope %x, %f : tensor<?x2x8xf32>, tensor<8xf32>
  return
}

// -----

func.func @sampleTooMany(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{draws among 9 of 8 logits}}
  %0 = llm.sample %x among 9 : tensor<?x8xf32>
  return
}

// -----

func.func @fixedQueries(%cache: tensor<?x2x8xf32>, %x: f32) {
  // expected-error @+1 {{needs queries of the shape [tokens, heads, size]}}
  %0 = llm.attention %cache, %cache : tensor<?x2x8xf32> -> tensor<1x2x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return
}

// -----

func.func @groups(%cache: tensor<?x5x8xf32>, %x: f32) {
  // expected-error @+1 {{12 query heads do not divide into 5 KV groups}}
  %0 = llm.attention %cache, %cache : tensor<?x5x8xf32> -> tensor<?x12x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return
}

// -----

func.func @headSizes(%cache: tensor<?x2x8xf32>, %x: f32) {
  // expected-error @+1 {{has queries of size 16 and keys of size 8}}
  %0 = llm.attention %cache, %cache : tensor<?x2x8xf32> -> tensor<?x2x16xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return
}

// -----

func.func @queryArguments(%cache: tensor<?x2x8xf32>, %x: f32) {
  // expected-error @+1 {{query must take 3 i32 indices and 0 f32 values}}
  %0 = llm.attention %cache, %cache : tensor<?x2x8xf32> -> tensor<?x2x8xf32> query {
  ^bb0(%dot: f32):
    llm.yield %dot
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return
}

// -----

func.func @scoreYields(%cache: tensor<?x2x8xf32>, %x: f32) {
  // expected-error @+1 {{score must yield 1 values}}
  %0 = llm.attention %cache, %cache : tensor<?x2x8xf32> -> tensor<?x2x8xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot, %dot
  }
  return
}

// -----

func.func @mapArguments(%x: f32) {
  // expected-error @+1 {{body must take 2 i32 indices and 0 f32 values}}
  %0 = llm.map : tensor<?x8xf32> {
  ^bb0(%row: i32):
    llm.yield %x
  }
  return
}

// -----

func.func @partCount(%w: tensor<12x8xbf16>, %x: f32) {
  // expected-error @+1 {{must hold one part for each result, and nothing else}}
  %0:2 = llm.fused_matmul : tensor<?x12xf32>, tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    llm.part %w : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @partTypes(%w: tensor<12x8xbf16>, %v: tensor<12x8xf16>, %x: f32) {
  // expected-error @+1 {{has parts whose weights differ in depth or type}}
  %0:2 = llm.fused_matmul : tensor<?x12xf32>, tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    llm.part %w : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
    llm.part %v : tensor<12x8xf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @featureCount(%w: tensor<12x8xbf16>, %x: f32) {
  // expected-error @+1 {{cannot fill 'tensor<?x2x8xf32>' with 12 features}}
  %0 = llm.fused_matmul : tensor<?x2x8xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    llm.part %w : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @inputArguments(%w: tensor<12x8xbf16>, %x: f32) {
  // expected-error @+1 {{input must take 2 i32 indices and 0 f32 values}}
  %0 = llm.fused_matmul : tensor<?x12xf32> input {
  ^bb0(%k: i32):
    llm.yield %x
  } parts {
    llm.part %w : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @pairedGate(%w: tensor<12x8xbf16>, %x: f32) {
  %0 = llm.fused_matmul : tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    // expected-error @+1 {{takes one weight, or without `pair` two of one type}}
    llm.part %w, %w pair 2 : tensor<12x8xbf16>, tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @pairDistance(%w: tensor<12x8xbf16>, %x: f32) {
  %0 = llm.fused_matmul : tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    // expected-error @+1 {{12 features do not pair at a distance of 4}}
    llm.part %w pair 4 : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @gateWithOneSum(%w: tensor<12x8xbf16>, %x: f32) {
  %0 = llm.fused_matmul : tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    // expected-error @+1 {{epilogue must take 2 i32 indices and 2 f32 values}}
    llm.part %w, %w : tensor<12x8xbf16>, tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @pairWithOneElement(%w: tensor<12x8xbf16>, %x: f32) {
  %0 = llm.fused_matmul : tensor<?x12xf32> input {
  ^bb0(%token: i32, %k: i32):
    llm.yield %x
  } parts {
    // expected-error @+1 {{epilogue must yield 2 values}}
    llm.part %w pair 2 : tensor<12x8xbf16> {
    ^bb0(%token: i32, %feature: i32, %sum: f32, %partner: f32):
      llm.yield %sum
    }
  }
  return
}

// -----

func.func @commitWithoutDraw(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{needs logits that went into a draw}}
  llm.commit %x : tensor<?x8xf32>
  return
}

// -----

func.func @indexCount(%x: tensor<?x8xf32>, %i: i32) {
  // expected-error @+1 {{has 1 indices for 'tensor<?x8xf32>'}}
  %0 = llm.element %x[%i] : tensor<?x8xf32>
  return
}

// -----

func.func @foldInFold(%x: f32) {
  %0 = llm.map : tensor<?x8xf32> {
  ^bb0(%row: i32, %column: i32):
    %1 = llm.fold sum 8 {
    ^bb0(%i: i32):
      // expected-error @+1 {{must stand directly in a map, a matmul's input or a query}}
      %2 = llm.fold max 8 {
      ^bb0(%j: i32):
        llm.yield %x
      }
      llm.yield %2
    }
    llm.yield %1
  }
  return
}

// -----

func.func @emptyFold(%x: f32) {
  %0 = llm.map : tensor<?x8xf32> {
  ^bb0(%row: i32, %column: i32):
    // expected-error @+1 {{needs at least one index to combine}}
    %1 = llm.fold sum 0 {
    ^bb0(%i: i32):
      llm.yield %x
    }
    llm.yield %1
  }
  return
}

// -----

func.func @foldAlongRow(%x: tensor<8x8xf32>) {
  %0 = llm.map : tensor<?x8xf32> {
  ^bb0(%row: i32, %column: i32):
    // expected-error @+1 {{differs along the row that holds it}}
    %1 = llm.fold sum 8 {
    ^bb0(%i: i32):
      %2 = llm.element %x[%column, %i] : tensor<8x8xf32>
      llm.yield %2
    }
    llm.yield %1
  }
  return
}

// -----

func.func @foldArguments() {
  %0 = llm.map : tensor<?x8xf32> {
  ^bb0(%row: i32, %column: i32):
    // expected-error @+1 {{body must take 1 i32 indices and 0 f32 values}}
    %1 = llm.fold sum 8 {
    ^bb0(%x: f32):
      llm.yield %x
    }
    llm.yield %1
  }
  return
}

// -----

func.func @oddHead(%cache: tensor<?x2x12xf32>, %x: f32) -> tensor<?x2x12xf32> {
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

func.func @wideHead(%cache: tensor<?x2x264xf32>, %x: f32) -> tensor<?x2x264xf32> {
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

// -----

func.func @scales(%scales: tensor<2x3xf32>) {
  // expected-error @+1 {{needs two rows of scales for its 2 heads}}
  %keys, %values = llm.append_e4m3 to 0 scales(%scales : tensor<2x3xf32>) : tensor<?x2x16xf8E4M3FN> key {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  } value {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  }
  return
}

// -----

func.func @foreignCache(%cache: tensor<?x2x16xf8E4M3FN>) {
  // expected-error @+1 {{takes e4m3 only as the keys and the values of one llm.append_e4m3}}
  %0 = llm.attention %cache, %cache : tensor<?x2x16xf8E4M3FN> -> tensor<?x2x16xf32> query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return
}

// -----

func.func @sideOutputsOfAnArgument(%x: tensor<?x64xf32>) {
  %y = llm.map : tensor<?x64xf32> {
  ^bb0(%token: i32, %feature: i32):
    %element = llm.element %x[%token, %feature] : tensor<?x64xf32>
    llm.yield %element
  }
  // expected-error @+1 {{needs the result of a kernel, which has no other side outputs}}
  %0, %1 = llm.side_outputs %x span 32 : tensor<?x64xf32> to tensor<?x64xbf16>, tensor<2x8xf32> {
  ^bb0(%token: i32, %feature: i32, %value: f32):
    llm.yield %value, %value
  }
  return
}

// -----

func.func @tooFewSpans(%x: tensor<?x64xf32>) {
  %y = llm.map : tensor<?x64xf32> {
  ^bb0(%token: i32, %feature: i32):
    %element = llm.element %x[%token, %feature] : tensor<?x64xf32>
    llm.yield %element
  }
  // expected-error @+1 {{a row of sums for each span}}
  %0, %1 = llm.side_outputs %y span 32 : tensor<?x64xf32> to tensor<?x64xbf16>, tensor<1x8xf32> {
  ^bb0(%token: i32, %feature: i32, %value: f32):
    llm.yield %value, %value
  }
  return
}

// -----

func.func @shardOfExperts() {
  // expected-error @+1 {{can be a shard only of the rows or the columns of a tensor}}
  %0 = llm.weight "w" shard <axis = 0, length = 4> : tensor<2x8x8xbf16>
  return
}

// -----

func.func @gatherOfTooManyColumns(%x: tensor<?x64xf32>) {
  // expected-error @+1 {{gives no more columns than the GPUs have}}
  %0 = llm.all_gather %x over 2 : tensor<?x64xf32> to tensor<?x129xf32>
  return
}

// -----

func.func @unequalSlots(%x: tensor<?x64xf32>) {
  // expected-error @+1 {{gives a slot of its input's rows for each GPU}}
  %0 = llm.exchange %x over 4 : tensor<?x64xf32> to tensor<6x64xf32>
  return
}

// -----

func.func @secondReaderOfAPush(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %sent = llm.map : tensor<?x64xf32> into #llm.peers {
  ^bb0(%token: i32, %feature: i32):
    %element = llm.element %x[%token, %feature] : tensor<?x64xf32>
    llm.yield %element
  }
  // expected-error @+1 {{must be the only reader of what is stored in the other GPUs}}
  %0 = llm.exchange %sent over 2 : tensor<?x64xf32> to tensor<2x64xf32>
  return %sent : tensor<?x64xf32>
}
