// Attention with a sink, over a head of 512.

// The keys are two slices, whose products are added up, and each turn takes one slice of the values.
// The sink joins the sum of the softmax after the last page.
// RUN: diecast-opt %s --llm-schedule=context=64 --convert-llm-to-tile=context=64 --canonicalize --cse | FileCheck %s
// CHECK-LABEL: tile.kernel @attention{{.*}} attributes {{.*}}crowded
// CHECK: scf.for %{{.*}} = %c0_i32 to
// CHECK-COUNT-2: tile.share
// CHECK: tile.stream
// CHECK-COUNT-3: tile.fetch {{.*}} to !tile.shared<64, 256, bf16>
// CHECK-COUNT-3: tile.mma %
// CHECK: tile.load %{{.*}} : memref<?x64xf32, #tile.constant>
// CHECK: math.exp2
// CHECK: tile.store

!heads = tensor<?x2x512xf32>
!cache = tensor<?x2x512xbf16>
func.func @step1(%ids: tensor<?xi32>) -> !heads attributes {llm.entry = #llm.entry<tokens = 1>} {
  %sinks = llm.weight "sinks" : tensor<2xf32>
  %keys = llm.map : !cache into #llm.cache<0> {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  }
  %mixed = llm.attention %keys, %keys : !cache -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %head : i32 to f32
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  } sink {
  ^bb0(%head: i32):
    %x = llm.element %sinks[%head] : tensor<2xf32>
    llm.yield %x
  }
  return %mixed : !heads
}
