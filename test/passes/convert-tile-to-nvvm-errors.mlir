// RUN: diecast-opt %s --convert-tile-to-nvvm --split-input-file --verify-diagnostics

// expected-error @+1 {{needs 262144 bytes of shared memory, and a block has 232448}}
tile.kernel @tooManySlots warps 4 {
  %0 = tile.slots : !tile.slots<8, !tile.shared<256, 64, bf16>>
}

// -----

#sums = #tile.layout<2, lanes [8, 4], warps [4, 1]>
#tokens = #tile.layout<4, lanes [8, 4], warps [4, 1]>
tile.kernel @notPipelined warps 4 attributes {splits = 2} {
^bb0(%x: tensor<64x32xf32, #sums>, %paired: i1, %live: i32):
  // expected-error @+1 {{has no barrier; run tile-pipeline first}}
  %0 = tile.reduce_scatter %x paired %paired live %live
      : tensor<64x32xf32, #sums> to tensor<16x64xf32, #tokens>
}
