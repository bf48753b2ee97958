// RUN: diecast-opt %s --convert-tile-to-nvvm --split-input-file --verify-diagnostics

// expected-error @+1 {{needs 262144 bytes of shared memory, and a block has 232448}}
tile.kernel @tooManySlots warps 4 {
  %0 = tile.slots : !tile.slots<8, !tile.shared<256, 64, bf16>>
}
