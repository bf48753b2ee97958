// RUN: diecast-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a warp has 32 lanes, not 4 by 4}}
#lanes = #tile.layout<1, lanes [4, 4], warps [1, 1]>

// -----

// expected-error @+1 {{a layout needs a vector of 1, 2, 4 or 8 and at least one warp}}
#vector = #tile.layout<3, lanes [1, 32], warps [1, 1]>

// -----

// expected-error @+1 {{a layout needs a vector of 1, 2, 4 or 8 and at least one warp}}
#warps = #tile.layout<1, lanes [1, 32], warps [0, 1]>

// -----

// expected-error @+1 {{a shared tile is made of 8 by 64 blocks of bf16 or f16}}
!narrow = !tile.shared<8, 32, bf16>

// -----

// expected-error @+1 {{a shared tile is made of 8 by 64 blocks of bf16 or f16}}
!floats = !tile.shared<8, 64, f32>

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @warpCount warps 8 {
  // expected-error @+1 {{spreads over 4 warps in a kernel of 8}}
  tile.map !tile {
  ^bb0(%row: i32, %column: i32):
    tile.yield
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @inputShape warps 4 {
^bb0(%x: tensor<2x128xf32, #layout>):
  // expected-error @+1 {{over its domain}}
  tile.map !tile ins(%x : tensor<2x128xf32, #layout>) {
  ^bb0(%row: i32, %column: i32, %element: f32):
    tile.yield
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @mapArguments warps 4 {
^bb0(%x: !tile):
  // expected-error @+1 {{must take a row, a column and an element of each input}}
  tile.map !tile ins(%x : !tile) {
  ^bb0(%row: i32, %column: i32):
    tile.yield
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @mapResult warps 4 {
^bb0(%x: f32):
  // expected-error @+1 {{must give tiles of its domain's shape and layout}}
  %0 = tile.map !tile -> tensor<4x1xf32, #layout> {
  ^bb0(%row: i32, %column: i32):
    tile.yield %x : f32
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @mapYield warps 4 {
  // expected-error @+1 {{must yield an element of each result}}
  %0 = tile.map !tile -> !tile {
  ^bb0(%row: i32, %column: i32):
    tile.yield %row : i32
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @storeToConstant warps 4 {
^bb0(%x: f32, %buffer: memref<?x128xf32, #tile.constant>):
  tile.map !tile {
  ^bb0(%row: i32, %column: i32):
    // expected-error @+1 {{writes a constant buffer}}
    tile.store %x, %buffer[%row, %column] : memref<?x128xf32, #tile.constant>
    tile.yield
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @atomicOnConstant warps 4 {
^bb0(%x: i64, %buffer: memref<?x128xi64, #tile.constant>):
  tile.map !tile {
  ^bb0(%row: i32, %column: i32):
    // expected-error @+1 {{writes a constant buffer}}
    tile.atomic_max %x, %buffer[%row, %column] : memref<?x128xi64, #tile.constant>
    tile.yield
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
tile.kernel @partialRows warps 4 {
^bb0(%x: tensor<4x100xf32, #layout>):
  // expected-error @+1 {{takes f32 rows that fill their layout to one f32 column}}
  %0 = tile.reduce sum %x : tensor<4x100xf32, #layout> to tensor<4x1xf32, #layout>
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @dotSums warps 4 {
^bb0(%matrix: !tile, %row: tensor<1x128xf32, #layout>):
  // expected-error @+1 {{needs a whole matrix tile, the row}}
  %0 = tile.dot %matrix, %row, %matrix : !tile, tensor<1x128xf32, #layout>, !tile
}

// -----

#accumulator = #tile.layout<2, lanes [8, 4], warps [4, 1]>
!a = !tile.shared<64, 64, bf16>
!b = !tile.shared<264, 64, bf16>
!result = !tile.pending<tensor<64x264xf32, #accumulator>>
tile.kernel @tooWide warps 4 {
^bb0(%a: !a, %b: !b):
  // expected-error @+1 {{needs an f32 result of at most 256 columns in the accumulator layout}}
  %0 = tile.mma %a, %b : (!a, !b) -> !result
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!a = !tile.shared<64, 64, bf16>
!b = !tile.shared<128, 64, bf16>
!result = !tile.pending<tensor<64x128xf32, #layout>>
tile.kernel @otherLayout warps 4 {
^bb0(%a: !a, %b: !b):
  // expected-error @+1 {{needs an f32 result of at most 256 columns in the accumulator layout}}
  %0 = tile.mma %a, %b : (!a, !b) -> !result
}

// -----

#accumulator = #tile.layout<2, lanes [8, 4], warps [4, 1]>
!a = !tile.shared<64, 64, bf16>
!b = !tile.shared<64, 64, bf16>
!result = !tile.pending<tensor<64x64xf32, #accumulator>>
!sums = tensor<64x32xf32, #accumulator>
tile.kernel @otherSums warps 4 {
^bb0(%a: !a, %b: !b, %sums: !sums):
  // expected-error @+1 {{adds to sums of another type than its result}}
  %0 = tile.mma %a, %b onto %sums : (!a, !b, !sums) -> !result
}

// -----

#accumulator = #tile.layout<2, lanes [8, 4], warps [4, 1]>
!a = !tile.shared<64, 64, f16>
!b = !tile.shared<64, 64, bf16>
!result = !tile.pending<tensor<64x64xf32, #accumulator>>
tile.kernel @mixedTypes warps 4 {
^bb0(%a: !a, %b: !b):
  // expected-error @+1 {{cannot multiply '!tile.shared<64, 64, f16>' by '!tile.shared<64, 64, bf16>'}}
  %0 = tile.mma %a, %b : (!a, !b) -> !result
}

// -----

#accumulator = #tile.layout<2, lanes [8, 4], warps [4, 1]>
!a = tensor<64x128xbf16, #accumulator>
!b = !tile.shared<128, 64, bf16>
!result = !tile.pending<tensor<64x64xf32, #accumulator>>
tile.kernel @notTransposed warps 4 {
^bb0(%a: !a, %b: !b):
  // expected-error @+1 {{cannot multiply}}
  %0 = tile.mma %a, %b : (!a, !b) -> !result
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @oneRepeat warps 4 {
^bb0(%x: !tile):
  // expected-error @+1 {{halves an even number of repeats of the layout's rows or columns}}
  %0:2 = tile.deinterleave %x : !tile to tensor<4x64xf32, #layout>
}

// -----

!tile = tensor<4x1xf32, #tile.layout<4, lanes [1, 32], warps [4, 1]>>
tile.kernel @fourValues warps 4 {
^bb0(%x: !tile):
  // expected-error @+1 {{takes a tile of one f32}}
  %0 = tile.uniform %x : !tile
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
tile.kernel @shortVectors warps 4 {
^bb0(%x: tensor<8x128xbf16, #layout>):
  // expected-error @+1 {{needs whole rows of the result, in vectors of 8 or an accumulator, that fill their layout}}
  %0 = tile.share %x : tensor<8x128xbf16, #layout> to !tile.shared<8, 128, bf16>
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @noOperands warps 4 {
^bb0(%iterations: i32, %x: !tile):
  // expected-error @+1 {{fetch must take the iteration and yield operands}}
  %0 = tile.stream %iterations stages 2 carrying (%x) : (!tile) -> !tile fetch {
  ^bb0(%iteration: i32):
    tile.yield
  } body {
  ^bb0(%iteration: i32, %operand: !tile, %carried: !tile):
    tile.yield %x : !tile
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @scalarOperand warps 4 {
^bb0(%iterations: i32, %x: !tile):
  // expected-error @+1 {{fetch must yield only register tiles or only results of tile.fetch}}
  %0 = tile.stream %iterations stages 2 carrying (%x) : (!tile) -> !tile fetch {
  ^bb0(%iteration: i32):
    tile.yield %iteration : i32
  } body {
  ^bb0(%iteration: i32, %operand: !tile, %carried: !tile):
    tile.yield %x : !tile
  }
}

// -----

#layout = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #layout>
tile.kernel @nothingCarried warps 4 {
^bb0(%iterations: i32, %x: !tile):
  // expected-error @+1 {{body must take the iteration, operands and carried tiles, and yield the last}}
  %0 = tile.stream %iterations stages 2 carrying (%x) : (!tile) -> !tile fetch {
  ^bb0(%iteration: i32):
    tile.yield %x : !tile
  } body {
  ^bb0(%iteration: i32, %operand: !tile, %carried: !tile):
    tile.yield
  }
}

// -----

!map = !tile.tensor_map<64, bf16>
!page = !tile.shared<64, 64, bf16>
tile.kernel @multicast warps 4 attributes {cluster = 2} {
^bb0(%i: i32, %map: !map, %settled: i1):
  tile.stream %i stages 2 carrying () : () -> () fetch {
  ^bb0(%iteration: i32):
    // expected-error @+1 {{multicasts, and so needs a block of the cluster for each box}}
    %0 = tile.fetch %map[%i][%i] settled %settled {multicast = 1} : !map to !page
    tile.yield %0 : !page
  } body {
  ^bb0(%iteration: i32, %operand: !page):
    tile.yield
  }
}

// -----

!map = !tile.tensor_map<64, bf16>
!pages = !tile.shared<128, 64, bf16>
tile.kernel @boxCount warps 4 {
^bb0(%i: i32, %map: !map, %settled: i1):
  tile.stream %i stages 2 carrying () : () -> () fetch {
  ^bb0(%iteration: i32):
    // expected-error @+1 {{1 boxes of '!tile.tensor_map<64, bf16>' do not make '!tile.shared<128, 64, bf16>'}}
    %0 = tile.fetch %map[%i][%i] settled %settled : !tile.tensor_map<64, bf16> to !tile.shared<128, 64, bf16>
    tile.yield %0 : !pages
  } body {
  ^bb0(%iteration: i32, %operand: !pages):
    tile.yield
  }
}

// -----

!records = !tile.shared<32, 64, bf16>
!weights = tensor<64x64xbf16, #tile.layout<2, lanes [8, 4], warps [4, 1]>>
tile.kernel @halfARecord warps 4 {
^bb0(%records: !records):
  // expected-error @+1 {{needs a record for each 64 rows of 128 columns in the accumulator layout}}
  %0 = tile.dequantize <int4, group = 32> from %records : (!records) -> !weights
}

// -----

#accumulator = #tile.layout<2, lanes [8, 4], warps [4, 1]>
!records = !tile.shared<32, 64, bf16>
tile.kernel @splitIntegers warps 4 {
^bb0(%records: !records):
  // expected-error @+1 {{takes e4m3 records of one group to 64 words and an f32 scale for each row}}
  %0:2 = tile.split_record <int4, group = 32> from %records
    : (!records) -> (tensor<64x64xbf16, #accumulator>, tensor<64x1xf32, #accumulator>)
}

// -----

!page = !tile.shared<64, 64, bf16>
!scales = !tile.shared<8, 64, bf16>
!row = tensor<1x64xf32, #tile.layout<2, lanes [8, 4], warps [4, 1]>>
func.func @narrowPage(%page: !page, %scales: !scales, %written: i32) {
  // expected-error @+1 {{takes a page of 64 positions and its scales to values of the page's type}}
  %values, %keys = tile.unpack_page %page, %scales written %written head 128 : (!page, !scales, i32) -> (!page, !row)
  return
}

// -----

!page = !tile.shared<64, 64, bf16>
!scales = !tile.shared<8, 64, bf16>
!row = tensor<1x64xf32, #tile.layout<2, lanes [1, 32], warps [4, 1]>>
func.func @keyScales(%page: !page, %scales: !scales, %written: i32) {
  // expected-error @+1 {{gives the keys' scales as an f32 row of one or two warpgroups' sums}}
  %values, %keys = tile.unpack_page %page, %scales written %written head 64 : (!page, !scales, i32) -> (!page, !row)
  return
}

// -----

!narrow = !tile.shared<64, 64, bf16>
!wide = !tile.shared<64, 128, bf16>
!sums = !tile.pending<tensor<64x64xf32, #tile.layout<2, lanes [8, 4], warps [4, 1]>>>
func.func @depth(%a: !narrow, %b: !wide) {
  %0 = tile.mma %a, %b {depth = 48} : (!narrow, !wide) -> !sums
  // expected-error @+1 {{cannot multiply}}
  %1 = tile.mma %a, %b {depth = 80} : (!narrow, !wide) -> !sums
  return
}

// -----

// expected-error @+1 {{may share operands or add up splits, but not both}}
tile.kernel @both warps 4 attributes {cluster = 2, splits = 2} {
^bb0:
}

// -----

#sums = #tile.layout<2, lanes [8, 4], warps [4, 1]>
#tokens = #tile.layout<4, lanes [8, 4], warps [4, 1]>
tile.kernel @halfARepeat warps 4 {
^bb0(%x: tensor<32x64xf32, #tokens>):
  // expected-error @+1 {{takes whole repeats of the layout's columns}}
  %0 = tile.slice %x from 8 : tensor<32x64xf32, #tokens> to tensor<32x32xf32, #tokens>
}

// -----

#sums = #tile.layout<2, lanes [8, 4], warps [4, 1]>
#tokens = #tile.layout<4, lanes [8, 4], warps [4, 1]>
tile.kernel @notTransposed warps 4 {
^bb0(%x: tensor<64x32xf32, #sums>, %paired: i1):
  // expected-error @+1 {{takes an f32 accumulator to 'tensor<32x64xf32}}
  %0 = tile.transpose %x paired %paired : tensor<64x32xf32, #sums> to tensor<64x32xf32, #tokens>
}

// -----

#sums = #tile.layout<2, lanes [8, 4], warps [4, 1]>
#tokens = #tile.layout<4, lanes [8, 4], warps [4, 1]>
tile.kernel @noSplits warps 4 {
^bb0(%x: tensor<64x32xf32, #sums>, %paired: i1, %live: i32):
  // expected-error @+1 {{needs a kernel with splits, and may not be in a loop}}
  %0 = tile.reduce_scatter %x paired %paired live %live
      : tensor<64x32xf32, #sums> to tensor<32x64xf32, #tokens>
}

// -----

!span = tensor<64x64xbf16, #tile.layout<2, lanes [8, 4], warps [4, 1]>>
tile.kernel @boxOfAWarpgroup warps 4 {
^bb0(%x: !span, %slot: !tile.shared<64, 64, bf16>, %out: !tile.tensor_map<64, bf16>, %i: i32):
  // expected-error @+1 {{needs one span of an accumulator, staging like it, and boxes of 16 rows}}
  tile.store_tile %x through %slot to %out[%i][%i] live %i
      : !span, !tile.shared<64, 64, bf16>, !tile.tensor_map<64, bf16>
}
