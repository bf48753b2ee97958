// Every op prints as it parses, in its own form and in the generic one.
// RUN: diecast-opt %s --verify-roundtrip | FileCheck %s

!row = tensor<?x8xf32>
!heads = tensor<?x2x4xf32>
!wide = tensor<?x2x8xf32>
!weight = tensor<8x8xbf16>

// CHECK-LABEL: @primitives
func.func @primitives(%ids: tensor<?xi32>, %scores: tensor<2x?x?xf32>) {
  // CHECK: llm.weight "table" : tensor<8x8xbf16>
  %w = llm.weight "table" : !weight
  // CHECK: llm.splat 5.000000e-01 : tensor<?x8xf32>
  %half = llm.splat 0.5 : !row
  // CHECK: llm.positions : tensor<?xf32>
  %positions = llm.positions : tensor<?xf32>
  // CHECK: llm.gather
  %x = llm.gather %w, %ids : (!weight, tensor<?xi32>) -> !row
  // CHECK: llm.matmul
  %y = llm.matmul %x, %w : (!row, !weight) -> !row
  // CHECK: llm.reduce %{{.*}} by max
  %top = llm.reduce %x by max : !row to tensor<?x1xf32>
  // CHECK: llm.reshape
  %heads = llm.reshape %x : !row to !heads
  // CHECK: llm.transpose %{{.*}} [1, 0, 2]
  %byHead = llm.transpose %heads [1, 0, 2] : !heads to tensor<2x?x4xf32>
  // CHECK: llm.broadcast
  %tops = llm.broadcast %top : tensor<?x1xf32> to !row
  // CHECK: llm.slice %{{.*}} from 5
  %tail = llm.slice %x from 5 : !row to tensor<?x3xf32>
  // CHECK: llm.repeat
  %all = llm.repeat %byHead : tensor<2x?x4xf32> to tensor<6x?x4xf32>
  // CHECK: llm.concat
  %both = llm.concat %x, %tail : (!row, tensor<?x3xf32>) -> tensor<?x11xf32>
  // CHECK: llm.mask
  %masked = llm.mask %scores : tensor<2x?x?xf32>
  // CHECK: llm.kv_append %{{.*}} to 7
  %cache = llm.kv_append %heads to 7 : !heads
  // CHECK: llm.select_outputs
  %last = llm.select_outputs %x : !row to tensor<1x8xf32, #llm.outputs>
  return
}

// CHECK-LABEL: @composites
func.func @composites(%x: !row, %heads: !wide, %frequencies: tensor<4xf32>) {
  // CHECK: llm.rms_norm %{{.*}} epsilon 2.500000e-01
  %normed = llm.rms_norm %x epsilon 0.25 : !row
  // CHECK: llm.rope
  %turned = llm.rope %heads, %frequencies : !wide, tensor<4xf32>
  // CHECK: llm.attention {{.*}} query {
  // CHECK: } score {
  %mixed = llm.attention %heads, %heads : !wide -> !wide query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %query = llm.element %turned[%token, %head, %i] : !wide
    llm.yield %query
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  // CHECK: llm.sample %{{.*}} among 7
  %logits = llm.sample %x among 7 : !row
  return
}

// CHECK-LABEL: @fused
// CHECK-SAME: #llm.entry<tokens = 128>
func.func @fused(%x: !row, %w: !weight) attributes {llm.entry = #llm.entry<tokens = 128>} {
  // CHECK: llm.map : tensor<1x8xf32> into #llm.draw<7>
  %logits = llm.map : tensor<1x8xf32> into #llm.draw<7> {
  ^bb0(%row: i32, %column: i32):
    // CHECK: llm.output_token
    %last = llm.output_token %row
    // CHECK: llm.position
    %position = llm.position %last
    // CHECK: llm.pair %{{.*}}, 4
    %low, %high, %isHigh = llm.pair %column, 4
    // CHECK: llm.fold sum 8
    %sum = llm.fold sum 8 {
    ^bb0(%i: i32):
      // CHECK: llm.element
      %term = llm.element %x[%last, %i] : !row
      llm.yield %term
    }
    llm.yield %sum
  }
  // CHECK: llm.commit %{{.*}}
  llm.commit %logits : tensor<1x8xf32>
  // CHECK: llm.fused_matmul : tensor<?x2x4xf32>, tensor<?x8xf32> input {
  %keys, %gated = llm.fused_matmul : !heads, !row input {
  ^bb0(%token: i32, %k: i32):
    %input = llm.element %x[%token, %k] : !row
    llm.yield %input
  } parts {
    // CHECK: llm.part %{{.*}} pair 2 : tensor<8x8xbf16> into #llm.cache<0>
    llm.part %w pair 2 : !weight into #llm.cache<0> {
    ^bb0(%token: i32, %feature: i32, %low: f32, %high: f32):
      llm.yield %high, %low
    }
    // CHECK: llm.part %{{.*}}, %{{.*}} : tensor<8x8xbf16>, tensor<8x8xbf16>
    llm.part %w, %w : !weight, !weight {
    ^bb0(%token: i32, %feature: i32, %gate: f32, %up: f32):
      llm.yield %up
    }
  }
  return
}
