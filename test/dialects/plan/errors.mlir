// RUN: diecast-opt %s --split-input-file --verify-diagnostics

plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xbf16>
  // expected-error @+1 {{does not fit 'memref<?x64xbf16>'}}
  %1 = plan.tensor_map %0 columns 65 : memref<?x64xbf16> to !tile.tensor_map<64, bf16>
}

// -----

plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xbf16>
  // expected-error @+1 {{does not fit 'memref<?x64xbf16>'}}
  %1 = plan.tensor_map %0 columns 64 : memref<?x64xbf16> to !tile.tensor_map<64, f16>
}

// -----

plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x12xbf16>
  // expected-error @+1 {{needs rows of whole 16-byte units, and at most 256 of them in a box}}
  %1 = plan.tensor_map %0 columns 12 : memref<?x12xbf16> to !tile.tensor_map<64, bf16>
}

// -----

plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xbf16>
  // expected-error @+1 {{needs rows of whole 16-byte units, and at most 256 of them in a box}}
  %1 = plan.tensor_map %0 columns 64 : memref<?x64xbf16> to !tile.tensor_map<264, bf16>
}

// -----

tile.kernel @kernel warps 1 {
^bb0(%buffer: memref<?x64xbf16>):
}
plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xbf16>
  // expected-error @+1 {{has 65536 blocks on an axis that takes 1 to 65535}}
  plan.launch @kernel grid [1, 65536, 1](%0) : memref<?x64xbf16>
}

// -----

tile.kernel @kernel warps 1 {
^bb0(%buffer: memref<?x64xbf16>):
}
plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xbf16>
  // expected-error @+1 {{has 0 blocks on an axis that takes 1 to 2147483647}}
  plan.launch @kernel grid [0, 1, 1](%0) : memref<?x64xbf16>
}

// -----

plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xbf16>
  // expected-error @+1 {{names no kernel: @missing}}
  plan.launch @missing grid [1, 1, 1](%0) : memref<?x64xbf16>
}

// -----

tile.kernel @kernel warps 1 {
^bb0(%buffer: memref<?x64xbf16>):
}
plan.entry @step1 <tokens = 1> {
  %0 = plan.scratch rows 1 : memref<?x64xf32>
  // expected-error @+1 {{does not pass what @kernel takes}}
  plan.launch @kernel grid [1, 1, 1](%0) : memref<?x64xf32>
}
