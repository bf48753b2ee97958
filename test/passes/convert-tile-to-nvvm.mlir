// RUN: diecast-opt %s --convert-tile-to-nvvm | FileCheck %s --implicit-check-not=tile. \
// RUN:   --implicit-check-not=ld.global --implicit-check-not=st.global \
// RUN:   --implicit-check-not=nvvm.barrier --implicit-check-not=wgmma.mma_async

#rows = #tile.layout<4, lanes [1, 32], warps [4, 1]>
!tile = tensor<4x128xf32, #rows>
!activations = memref<?x256xf32>
!weights = memref<?x256xf32, #tile.constant>

// CHECK-LABEL: llvm.func @vectors
// CHECK-SAME: nvvm.kernel
// CHECK-SAME: nvvm.reqntid = array<i32: 128, 1, 1>
// CHECK: ld.global.nc{{[^ ]*}}.v4
// CHECK: st.global.v4
tile.kernel @vectors warps 4 {
^bb0(%in: !weights, %out: !activations):
  %four = arith.constant 4 : i32
  tile.map !tile {
  ^bb0(%row: i32, %column: i32):
    %shifted = arith.addi %column, %four : i32
    %x = tile.load %in[%row, %shifted] : !weights
    tile.store %x, %out[%row, %column] : !activations
    tile.yield
  }
}

// What a kernel writes is never read through the non-coherent path.
// CHECK-LABEL: llvm.func @unaligned
// CHECK-COUNT-4: ld.global.b32
// CHECK: st.global.v4
tile.kernel @unaligned warps 4 {
^bb0(%in: !activations, %out: !activations):
  %two = arith.constant 2 : i32
  tile.map !tile {
  ^bb0(%row: i32, %column: i32):
    %shifted = arith.addi %column, %two : i32
    %x = tile.load %in[%row, %shifted] : !activations
    tile.store %x, %out[%row, %column] : !activations
    tile.yield
  }
}

// CHECK-LABEL: llvm.func @oneLoadForARow
// CHECK: ld.global.b32
// CHECK: st.global.v4
tile.kernel @oneLoadForARow warps 4 {
^bb0(%in: !activations, %out: !activations):
  tile.map !tile {
  ^bb0(%row: i32, %column: i32):
    %x = tile.load %in[%row, %row] : !activations
    tile.store %x, %out[%row, %column] : !activations
    tile.yield
  }
}

// CHECK-LABEL: llvm.func @reduceInAWarp
// CHECK-SAME: plan.shared_bytes = 0
// CHECK-COUNT-5: nvvm.shfl.sync bfly
tile.kernel @reduceInAWarp warps 4 {
  %x = tile.map !tile -> !tile {
  ^bb0(%row: i32, %column: i32):
    %number = arith.sitofp %column : i32 to f32
    tile.yield %number : f32
  }
  %sum = tile.reduce sum %x : !tile to tensor<4x1xf32, #rows>
}

#columns = #tile.layout<1, lanes [1, 32], warps [1, 4]>
!long = tensor<1x128xf32, #columns>

// CHECK-LABEL: llvm.func @reduceAcrossWarps
// CHECK-SAME: plan.shared_bytes = 16
// CHECK: st.shared
// CHECK: nvvm.barrier
// CHECK-COUNT-4: ld.shared
tile.kernel @reduceAcrossWarps warps 4 {
  %x = tile.map !long -> !long {
  ^bb0(%row: i32, %column: i32):
    %number = arith.sitofp %column : i32 to f32
    tile.yield %number : f32
  }
  %top = tile.reduce max %x : !long to tensor<1x1xf32, #columns>
}

!shared = !tile.shared<64, 64, bf16>
!sums = tensor<64x64xf32, #tile.layout<2, lanes [8, 4], warps [4, 1]>>

// CHECK-LABEL: llvm.func @tensorCores
// CHECK-SAME: nvvm.grid_constant
// CHECK-SAME: plan.shared_bytes = 16400
// CHECK-SAME: plan.threads = 160
// CHECK: griddepcontrol.launch_dependents
// CHECK-COUNT-2: mbarrier.init
// CHECK: fence.mbarrier_init
// CHECK: nvvm.barrier
// CHECK: griddepcontrol.wait
// CHECK: mbarrier.arrive.expect_tx
// CHECK-COUNT-2: cp.async.bulk.tensor.2d
// CHECK: mbarrier.try_wait.parity
// CHECK: wgmma.fence
// CHECK-COUNT-4: wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16
// CHECK: wgmma.commit_group
// CHECK: wgmma.wait_group.sync.aligned 0
tile.kernel @tensorCores warps 4 attributes {producer_warps = 1} {
^bb0(%map: !tile.tensor_map<32, bf16>, %i: i32):
  tile.release_dependents
  %slots = tile.slots : !tile.slots<2, !shared>
  %full = tile.barriers 2 arrivals 1
  tile.publish_barriers
  tile.await_inputs
  %slot = tile.slot %slots[%i] : !tile.slots<2, !shared>
  tile.barrier_expect %full[%i] bytes 8192
  tile.copy %map[%i, %i][%i] to %slot signals %full[%i] : !tile.tensor_map<32, bf16> to !shared
  tile.barrier_wait %full[%i] parity %i
  %pending = tile.mma %slot, %slot : (!shared, !shared) -> !tile.pending<!sums>
  %sums = tile.mma_wait %pending : !tile.pending<!sums>
}

// CHECK-LABEL: llvm.func @twoResidents
// CHECK-SAME: nvvm.minctasm = 2
tile.kernel @twoResidents warps 4 attributes {producer_warps = 1, residents = 2} {
^bb0(%i: i32):
  tile.release_dependents
}
