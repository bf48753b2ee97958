// RUN: diecast-opt %s --plan-memory | FileCheck %s

!buffer = memref<?x64xbf16>
!map = !tile.tensor_map<64, bf16>

tile.kernel @copy warps 1 {
^bb0(%from: !buffer, %to: !buffer):
}
tile.kernel @fetch warps 1 {
^bb0(%from: !map, %to: !buffer):
}

// A row has 128 bytes, and a buffer starts at a multiple of 256. An output never takes the place
// of its own launch's input, nor a gap that is too small.
// CHECK-LABEL: plan.entry @chain
plan.entry @chain <tokens = 1> {
  // CHECK-NEXT: rows 1 at 0
  %a = plan.scratch rows 1 : !buffer
  // CHECK-NEXT: rows 1 at 256
  %b = plan.scratch rows 1 : !buffer
  // CHECK-NEXT: rows 3 at 512
  %c = plan.scratch rows 3 : !buffer
  // CHECK-NEXT: rows 4 at 0
  %d = plan.scratch rows 4 : !buffer
  plan.launch @copy grid [1, 1, 1](%a, %b) : !buffer, !buffer
  plan.launch @copy grid [1, 1, 1](%b, %c) : !buffer, !buffer
  plan.launch @copy grid [1, 1, 1](%c, %d) : !buffer, !buffer
}

// CHECK-LABEL: plan.entry @tensorMapKeepsItsBuffer
plan.entry @tensorMapKeepsItsBuffer <tokens = 1> {
  // CHECK-NEXT: at 0
  %a = plan.scratch rows 1 : !buffer
  // CHECK-NEXT: at 256
  %b = plan.scratch rows 1 : !buffer
  // CHECK-NEXT: at 512
  %c = plan.scratch rows 1 : !buffer
  %map = plan.tensor_map %a columns 64 : !buffer to !map
  plan.launch @copy grid [1, 1, 1](%a, %b) : !buffer, !buffer
  plan.launch @copy grid [1, 1, 1](%b, %c) : !buffer, !buffer
  plan.launch @fetch grid [1, 1, 1](%map, %c) : !map, !buffer
}
