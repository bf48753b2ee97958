// The two kernels of an e4m3 cache, before and after pipelining.
// RUN: diecast-opt %s --llm-schedule=context=256 --convert-llm-to-tile=context=256 \
// RUN:   --canonicalize --cse -o %t
// RUN: FileCheck %s < %t
// RUN: diecast-opt %t --tile-pipeline --canonicalize --cse | FileCheck %s --check-prefix=RING

// A token's page is looked up once. Its key and its value each have a scale of their own.
// CHECK-LABEL: tile.kernel @append_e4m3_2x80
// CHECK: tile.reduce max
// CHECK: tile.pack_e4m3
// CHECK: tile.store {{.*}} : memref<?x80xbf16>
// CHECK: tile.store {{.*}} : memref<?x32xf32>
// CHECK-NOT: tile.load
// CHECK: tile.reduce max
// CHECK: tile.store {{.*}} : memref<?x80xbf16>
// CHECK: tile.store {{.*}} : memref<?x32xf32>

// The page's first 96 bytes meet both terms of the queries as they are, and meanwhile the values are
// widened.
// CHECK-LABEL: tile.kernel @attention_e4m3_2x2x80
// CHECK: %[[LOW:.*]] = tile.share {{.*}} : tensor<16x64xbf16
// CHECK: %[[HIGH:.*]] = tile.share
// CHECK: tile.fetch {{.*}} to !tile.shared<64, 128, bf16>
// CHECK: tile.fetch {{.*}} !tile.tensor_map<4, bf16> to !tile.shared<8, 64, bf16>
// CHECK: %[[FIRST:.*]] = tile.mma %[[LOW]], %[[PAGE:.*]] e4m3 {depth = 48
// CHECK-NEXT: %[[BOTH:.*]] = tile.mma %[[HIGH]], %[[PAGE]] e4m3 onto %[[FIRST]] {depth = 48
// CHECK-NEXT: %[[VALUES:.*]], %{{.*}} = tile.unpack_page %[[PAGE]], %{{.*}} head 80
// CHECK-NEXT: tile.mma_wait %[[BOTH]]
// CHECK-NOT: tile.clear_rows
// CHECK: tile.mma %{{.*}}, %[[VALUES]] transposed

// CHECK-LABEL: plan.entry @step8
// CHECK: plan.state cache "cache0" rows 128 window 100 : memref<?x80xbf16>
// CHECK: plan.state cache "cache0_scales" rows 8 window 100 : memref<?x32xf32>
// CHECK: plan.launch @append_e4m3{{.*}} grid [1, 2, 1]
// CHECK: plan.launch @attention_e4m3{{.*}} grid [132, 1, 1]

// The lookup precedes the wait.
// RING-LABEL: tile.kernel @append_e4m3
// RING-COUNT-4: tile.load {{.*}} #tile.settled>
// RING: tile.await_inputs
// RING-NOT: tile.load

// The page's stage is free as soon as its keys are multiplied and its values widened.
// RING-LABEL: tile.kernel @attention_e4m3
// RING: tile.unpack_page
// RING-NEXT: tile.mma_wait
// RING: tile.barrier_arrive
// RING: tile.mma {{.*}} transposed

!cache = tensor<?x2x80xf8E4M3FN>
!heads = tensor<?x2x80xf32>
func.func @step8(%ids: tensor<?xi32>) -> !heads
    attributes {llm.entry = #llm.entry<tokens = 8, sequences = 4>, llm.cache_type = bf16} {
  %keys, %values = llm.append_e4m3 to 0 : !cache key {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  } value {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %token : i32 to f32
    llm.yield %x
  }
  %0 = llm.attention %keys, %values window 100 : !cache -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : !heads
}
