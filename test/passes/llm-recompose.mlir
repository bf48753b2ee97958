// Each near miss is the matching input with one edit, and must give no composite.
// RUN: split-file %s %t
// DEFINE: %{finds} = diecast-opt --llm-recompose | FileCheck %s --check-prefix
// DEFINE: %{misses} = %{finds} MISS

// MISS: func.func
// MISS-NOT: llm.{{rms_norm|layer_norm|rope|attention}}
// MISS: return

//--- norm.mlir
// RUN: cat %t/norm.mlir | %{finds} NORM
// RUN: sed 's/mulf %x, %factors/mulf %factors, %x/' %t/norm.mlir | %{finds} NORM
// NORM: func.func
// NORM-NEXT: %[[NORM:.*]] = llm.rms_norm %arg0 epsilon 5.000000e-01
// NORM-NEXT: return %[[NORM]]

// RUN: sed 's/by sum/by max/' %t/norm.mlir | %{misses}
// RUN: sed 's/splat 0.125/splat 0.126/' %t/norm.mlir | %{misses}
// RUN: sed 's/mulf %x, %x/mulf %x, %y/' %t/norm.mlir | %{misses}
// RUN: sed 's/mulf %x, %factors/mulf %y, %factors/' %t/norm.mlir | %{misses}
// RUN: sed 's/addf %mean/subf %mean/' %t/norm.mlir | %{misses}
// RUN: sed 's/math.rsqrt/math.sqrt/' %t/norm.mlir | %{misses}

!row = tensor<?x8xf32>
!column = tensor<?x1xf32>
func.func @norm(%x: !row, %y: !row) -> !row {
  %squares = arith.mulf %x, %x : !row
  %sum = llm.reduce %squares by sum : !row to !column
  %eighth = llm.splat 0.125 : !column
  %mean = arith.mulf %sum, %eighth : !column
  %epsilon = llm.splat 0.5 : !column
  %padded = arith.addf %mean, %epsilon : !column
  %factor = math.rsqrt %padded : !column
  %factors = llm.broadcast %factor : !column to !row
  %result = arith.mulf %x, %factors : !row
  return %result : !row
}

//--- layer-norm.mlir
// RUN: cat %t/layer-norm.mlir | %{finds} LAYER
// LAYER: func.func
// LAYER-NEXT: %[[NORMED:.*]] = llm.layer_norm %arg0 epsilon 5.000000e-01
// LAYER-NEXT: return %[[NORMED]]

// RUN: sed 's/by sum/by max/' %t/layer-norm.mlir | %{finds} UNCENTERED
// RUN: sed 's/splat 0.125/splat 0.25/' %t/layer-norm.mlir | %{finds} UNCENTERED
// RUN: sed 's/reduce %x/reduce %y/' %t/layer-norm.mlir | %{finds} UNCENTERED
// RUN: sed 's/arith.subf/arith.addf/' %t/layer-norm.mlir | %{finds} UNCENTERED
// UNCENTERED: llm.rms_norm

!row = tensor<?x8xf32>
!column = tensor<?x1xf32>
func.func @layerNorm(%x: !row, %y: !row) -> !row {
  %sum = llm.reduce %x by sum : !row to !column
  %eighth = llm.splat 0.125 : !column
  %mean = arith.mulf %sum, %eighth : !column
  %means = llm.broadcast %mean : !column to !row
  %centered = arith.subf %x, %means : !row
  %result = llm.rms_norm %centered epsilon 0.5 : !row
  return %result : !row
}

//--- interleaved.mlir
// RUN: cat %t/interleaved.mlir | %{finds} INTERLEAVED
// INTERLEAVED: %[[TABLE:.*]] = arith.constant dense<[1.000000e+00, 5.000000e-01]>
// INTERLEAVED-NEXT: %[[TURNED:.*]] = llm.rope %arg0, %[[TABLE]] interleaved
// INTERLEAVED-NEXT: return %[[TURNED]]

// RUN: sed 's/1.0, 1.0, 0.5, 0.5/1.0, 0.5, 1.0, 0.5/' %t/interleaved.mlir | %{misses}
// RUN: sed 's/reshape %x/reshape %y/' %t/interleaved.mlir | %{misses}
// RUN: sed 's/concat %minus, %even/concat %even, %minus/' %t/interleaved.mlir | %{misses}

!heads = tensor<?x1x4xf32>
!pairs = tensor<?x1x2x2xf32>
!half = tensor<?x1x2x1xf32>
func.func @interleaved(%x: !heads, %y: !heads) -> !heads {
  %frequencies = arith.constant dense<[1.0, 1.0, 0.5, 0.5]> : tensor<4xf32>
  %table = llm.broadcast %frequencies : tensor<4xf32> to !heads
  %positions = llm.positions : tensor<?xf32>
  %column = llm.reshape %positions : tensor<?xf32> to tensor<?x1x1xf32>
  %spread = llm.broadcast %column : tensor<?x1x1xf32> to !heads
  %angles = arith.mulf %spread, %table : !heads
  %cosines = math.cos %angles : !heads
  %sines = math.sin %angles : !heads
  %pairs = llm.reshape %x : !heads to !pairs
  %even = llm.slice %pairs from 0 : !pairs to !half
  %odd = llm.slice %pairs from 1 : !pairs to !half
  %minus = arith.negf %odd : !half
  %joined = llm.concat %minus, %even : (!half, !half) -> !pairs
  %turned = llm.reshape %joined : !pairs to !heads
  %straight = arith.mulf %x, %cosines : !heads
  %crossed = arith.mulf %turned, %sines : !heads
  %result = arith.addf %straight, %crossed : !heads
  return %result : !heads
}

//--- partial.mlir
// RUN: cat %t/partial.mlir | %{finds} PARTIAL
// PARTIAL: func.func
// PARTIAL-NEXT: %[[TURNED:.*]] = llm.rope %arg0, %arg2 : tensor<?x3x6xf32>, tensor<2xf32>
// PARTIAL-NEXT: return %[[TURNED]]

// RUN: sed 's/concat %%turned/concat %%scaled/' %t/partial.mlir | %{finds} LOUDER
// LOUDER: arith.constant dense<[1.5{{0*e.00, 1.50*e.00, 1.50*e.00, 1.50*e.00, 1.0*e.00, 1.0*e.00}}]>
// LOUDER: llm.rope %arg0

// RUN: sed 's/from 4/from 3/' %t/partial.mlir | %{finds} JOINED
// RUN: sed 's/from 0/from 1/' %t/partial.mlir | %{finds} JOINED
// RUN: sed 's/%x from 4/%y from 4/' %t/partial.mlir | %{finds} JOINED
// JOINED: llm.concat

!heads = tensor<?x3x6xf32>
!front = tensor<?x3x4xf32>
!rest = tensor<?x3x2xf32>
func.func @partial(%x: !heads, %y: !heads, %frequencies: tensor<2xf32>) -> !heads {
  %front = llm.slice %x from 0 : !heads to !front
  %rest = llm.slice %x from 4 : !heads to !rest
  %turned = llm.rope %front, %frequencies : !front, tensor<2xf32>
  %scale = llm.splat 1.5 : !front
  %scaled = arith.mulf %turned, %scale : !front
  %result = llm.concat %turned, %rest : (!front, !rest) -> !heads
  return %result : !heads
}

//--- rope.mlir
// RUN: cat %t/rope.mlir | %{finds} ROPE
// ROPE: %[[TABLE:.*]] = arith.constant dense<[1.000000e+00, 5.000000e-01]>
// ROPE-NEXT: %[[TURNED:.*]] = llm.rope %arg0, %[[TABLE]]
// ROPE-NEXT: return %[[TURNED]]

// RUN: sed -E 's/broadcast %(cos|sin)/&Scaled/' %t/rope.mlir | %{finds} SCALED
// SCALED: %[[TURNED:.*]] = llm.rope
// SCALED-NEXT: %[[SCALE:.*]] = llm.splat 1.500000e+00
// SCALED-NEXT: arith.mulf %[[TURNED]], %[[SCALE]]

// RUN: sed 's/broadcast %cos/&Scaled/' %t/rope.mlir | %{misses}
// RUN: sed 's/1.0, 0.5, 1.0, 0.5/1.0, 1.0, 0.5, 0.5/' %t/rope.mlir | %{misses}
// RUN: sed 's/concat %minus, %low/concat %low, %minus/' %t/rope.mlir | %{misses}
// RUN: sed 's/concat %minus/concat %high/' %t/rope.mlir | %{misses}
// RUN: sed 's/from 2/from 1/' %t/rope.mlir | %{misses}
// RUN: sed 's/from 0/from 1/' %t/rope.mlir | %{misses}
// RUN: sed 's/mulf %x, %cosines/mulf %y, %cosines/' %t/rope.mlir | %{misses}
// RUN: sed 's/math.sin %angles/math.sin %%table/' %t/rope.mlir | %{misses}
// RUN: sed 's/llm.positions/llm.splat 3.0/' %t/rope.mlir | %{misses}
// RUN: sed 's/tensor<?xf32>/tensor<1xf32>/; s/?x1x1x/1x1x1x/' %t/rope.mlir | %{misses}

!heads = tensor<?x3x4xf32>
!half = tensor<?x3x2xf32>
!angles = tensor<?x1x4xf32>
!column = tensor<?x1x1xf32>
func.func @rope(%x: !heads, %y: !heads) -> !heads {
  %frequencies = arith.constant dense<[1.0, 0.5, 1.0, 0.5]> : tensor<4xf32>
  %table = llm.broadcast %frequencies : tensor<4xf32> to !angles
  %positions = llm.positions : tensor<?xf32>
  %column = llm.reshape %positions : tensor<?xf32> to !column
  %spread = llm.broadcast %column : !column to !angles
  %angles = arith.mulf %spread, %table : !angles
  %cos = math.cos %angles : !angles
  %sin = math.sin %angles : !angles
  %scale = llm.splat 1.5 : !angles
  %cosScaled = arith.mulf %cos, %scale : !angles
  %sinScaled = arith.mulf %sin, %scale : !angles
  %cosines = llm.broadcast %cos : !angles to !heads
  %sines = llm.broadcast %sin : !angles to !heads
  %low = llm.slice %x from 0 : !heads to !half
  %high = llm.slice %x from 2 : !heads to !half
  %minus = arith.negf %high : !half
  %turned = llm.concat %minus, %low : (!half, !half) -> !heads
  %straight = arith.mulf %x, %cosines : !heads
  %crossed = arith.mulf %turned, %sines : !heads
  %result = arith.addf %straight, %crossed : !heads
  return %result : !heads
}

//--- attention.mlir
// RUN: cat %t/attention.mlir | %{finds} ATTENTION
// RUN: sed 's/exp %%shifted/exp %masked/' %t/attention.mlir | %{finds} ATTENTION
// ATTENTION-DAG: %[[KEYS:.*]] = llm.kv_append %arg1 to 0
// ATTENTION-DAG: %[[VALUES:.*]] = llm.kv_append %arg2 to 1
// ATTENTION: %[[QUERY:.*]] = llm.transpose %arg0 [1, 0, 2]
// ATTENTION: %[[MIXED:.*]] = llm.attention %[[KEYS]], %[[VALUES]] {{.*}} -> tensor<?x6x8xf32>
// ATTENTION: llm.element %[[QUERY]]
// ATTENTION: score {
// ATTENTION-NEXT: ^bb0(%[[DOT:.*]]: f32)
// ATTENTION-NEXT: %[[SCALE:.*]] = arith.constant 2.500000e-01
// ATTENTION-NEXT: %[[PRODUCT:.*]] = arith.mulf %[[DOT]], %[[SCALE]]
// ATTENTION-NEXT: %[[CAPPED:.*]] = math.tanh %[[PRODUCT]]
// ATTENTION-NEXT: llm.yield %[[CAPPED]]
// ATTENTION: llm.transpose %[[MIXED]] [1, 0, 2]

// RUN: sed 's/mask %capped/& window 5/' %t/attention.mlir | %{finds} WINDOW
// WINDOW: llm.attention %{{.*}}, %{{.*}} window 5 :

// RUN: sed 's/llm.mask/math.absf/' %t/attention.mlir | %{misses}
// RUN: sed 's/mulf %dots, %%scale/addf %dots, %bias/' %t/attention.mlir | %{misses}
// RUN: sed 's/mulf %dots, %%scale/addf %dots, %otherDots/' %t/attention.mlir | %{misses}
// RUN: sed 's/by sum/by max/' %t/attention.mlir | %{misses}
// RUN: sed 's/reduce %%powers/reduce %%shifted/' %t/attention.mlir | %{misses}
// RUN: sed 's/subf %masked, %%tops/subf %masked, %bias/' %t/attention.mlir | %{misses}
// RUN: sed 's/math.exp/math.exp2/' %t/attention.mlir | %{misses}
// RUN: sed 's/transpose %keys/transpose %k/' %t/attention.mlir | %{misses}
// RUN: sed 's/transpose %values/transpose %v/' %t/attention.mlir | %{misses}
// RUN: sed -E '/^!(queries|scores|column) /s/6x\?/6x1/' %t/attention.mlir | %{misses}

!queries = tensor<6x?x8xf32>
!scores = tensor<6x?x?xf32>
!column = tensor<6x?x1xf32>
!cache = tensor<?x2x8xf32>
!keys = tensor<6x?x8xf32>
!values = tensor<6x8x?xf32>
func.func @attention(%q: !queries, %k: !cache, %v: !cache, %bias: !scores, %other: !queries)
    -> !queries {
  %keys = llm.kv_append %k to 0 : !cache
  %values = llm.kv_append %v to 1 : !cache
  %keysByHead = llm.transpose %keys [1, 0, 2] : !cache to tensor<2x?x8xf32>
  %valuesByHead = llm.transpose %values [1, 2, 0] : !cache to tensor<2x8x?xf32>
  %allKeys = llm.repeat %keysByHead : tensor<2x?x8xf32> to !keys
  %allValues = llm.repeat %valuesByHead : tensor<2x8x?xf32> to !values
  %dots = llm.matmul %q, %allKeys : (!queries, !keys) -> !scores
  %otherDots = llm.matmul %other, %allKeys : (!queries, !keys) -> !scores
  %scale = llm.splat 0.25 : !scores
  %scaled = arith.mulf %dots, %scale : !scores
  %capped = math.tanh %scaled : !scores
  %masked = llm.mask %capped : !scores
  %top = llm.reduce %masked by max : !scores to !column
  %tops = llm.broadcast %top : !column to !scores
  %shifted = arith.subf %masked, %tops : !scores
  %powers = math.exp %shifted : !scores
  %total = llm.reduce %powers by sum : !scores to !column
  %totals = llm.broadcast %total : !column to !scores
  %shares = arith.divf %powers, %totals : !scores
  %result = llm.matmul %shares, %allValues : (!scores, !values) -> !queries
  return %result : !queries
}
