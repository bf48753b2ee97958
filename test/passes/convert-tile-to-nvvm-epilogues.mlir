// RUN: diecast-opt %s --convert-tile-to-nvvm | FileCheck %s --implicit-check-not=st.shared \
// RUN:   --implicit-check-not=st.async --implicit-check-not=ld.shared --implicit-check-not=st.global \
// RUN:   --implicit-check-not=nvvm.barrier --implicit-check-not=fence

#sums = #tile.layout<2, lanes [8, 4], warps [4, 1]>
#tokens = #tile.layout<4, lanes [8, 4], warps [4, 1]>
!wide = tensor<64x64xf32, #sums>
!narrow = tensor<64x16xf32, #sums>

// 64 tokens pass in two rounds, through memory for 32.
// CHECK-LABEL: llvm.func @transpose
// CHECK-SAME: plan.shared_bytes = 8192
// CHECK-COUNT-16: st.shared.b32
// CHECK: nvvm.barrier
// CHECK-COUNT-4: ld.shared.v4
// CHECK: nvvm.barrier
// CHECK-COUNT-16: st.shared.b32
// CHECK: nvvm.barrier
// CHECK-COUNT-4: ld.shared.v4
tile.kernel @transpose warps 4 {
^bb0(%paired: i1, %number: f32):
  %sums = tile.map !wide -> !wide {
  ^bb0(%row: i32, %column: i32):
    tile.yield %number : f32
  }
  %0 = tile.transpose %sums paired %paired : !wide to tensor<64x64xf32, #tokens>
}

// Two splits take eight tokens each, with no fence and no barrier of the block.
// CHECK-LABEL: llvm.func @scatter
// CHECK-SAME: nvvm.cluster_dim = array<i32: 1, 2, 1>
// CHECK: mbarrier.arrive.expect_tx
// CHECK-COUNT-8: st.async
// CHECK: mbarrier.try_wait.parity.acquire.cluster
// CHECK-COUNT-8: ld.shared.v4
tile.kernel @scatter warps 4 attributes {splits = 2} {
^bb0(%paired: i1, %live: i32, %number: f32):
  %barrier = tile.barriers 1 arrivals 1
  %sums = tile.map !narrow -> !narrow {
  ^bb0(%row: i32, %column: i32):
    tile.yield %number : f32
  }
  %0 = tile.reduce_scatter %sums paired %paired live %live signals %barrier
      : !narrow to tensor<8x64xf32, #tokens>
}

// Lanes trade words, so that each of a thread's two rows takes one store of 8 bytes.
// CHECK-LABEL: llvm.func @wholeSectors
// CHECK: nvvm.shfl.sync bfly
// CHECK: st.global.v2.b32
// CHECK: nvvm.shfl.sync bfly
// CHECK: st.global.v2.b32
tile.kernel @wholeSectors warps 4 {
^bb0(%out: memref<?x64xbf16>, %number: bf16):
  tile.map !narrow {
  ^bb0(%row: i32, %column: i32):
    tile.store %number, %out[%row, %column] : memref<?x64xbf16>
    tile.yield
  }
}

// A warp stages its rows and sends them by itself, once TMA has read what the slot held before.
// CHECK-LABEL: llvm.func @storeTile
// CHECK: cp.async.bulk.wait_group.read 1
// CHECK: nvvm.bar.warp.sync
// CHECK-COUNT-4: stmatrix.sync.aligned.m8n8.x4.shared.b16
// CHECK: fence.proxy.async
// CHECK: nvvm.bar.warp.sync
// CHECK: nvvm.elect.sync
// CHECK: cp.async.bulk.tensor.2d.global.shared::cta.bulk_group
// CHECK: cp.async.bulk.commit_group
// CHECK: cp.async.bulk.wait_group.read 0
!span = tensor<64x64xbf16, #sums>
!staging = !tile.shared<64, 64, bf16>
tile.kernel @storeTile warps 4 {
^bb0(%out: !tile.tensor_map<16, bf16>, %index: i32, %number: bf16):
  %slots = tile.slots : !tile.slots<2, !staging>
  %slot = tile.slot %slots[%index] : !tile.slots<2, !staging>
  %span = tile.map !wide -> !span {
  ^bb0(%row: i32, %column: i32):
    tile.yield %number : bf16
  }
  tile.store_tile %span through %slot to %out[%index][%index] live %index {later = 1}
      : !span, !staging, !tile.tensor_map<16, bf16>
  tile.await_stores
}
