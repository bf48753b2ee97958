// RUN: diecast-opt %s --llm-outline --llm-narrow --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

!heads = tensor<?x1x8xf32>

// A cache takes the type that is stated, whatever that of the weights. Other tensors stay f32.
// CHECK-LABEL: @stated
// CHECK: llm.fused_matmul : tensor<?x8xf32>
// CHECK: llm.map : tensor<?x1x8xbf16> into #llm.cache<0>
func.func @stated(%x: tensor<?x8xf32>) -> !heads attributes {llm.cache_type = bf16} {
  %w = llm.weight "w" : tensor<8x8xf16>
  %0 = llm.matmul %x, %w : (tensor<?x8xf32>, tensor<8x8xf16>) -> tensor<?x8xf32>
  %1 = llm.reshape %0 : tensor<?x8xf32> to !heads
  %cache = llm.kv_append %1 to 0 : !heads
  %2 = llm.attention %cache, %cache : !heads -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %query = llm.element %1[%token, %head, %i] : !heads
    llm.yield %query
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %2 : !heads
}

// -----

// expected-error @+1 {{needs the attribute llm.cache_type}}
func.func @unstated() {
  return
}

// -----

!heads = tensor<?x1x8xf32>

// For e4m3, one op appends both. It takes over the keys' map, and reads the values in 16 bits.
// CHECK-LABEL: @e4m3
// CHECK-NOT: #llm.cache
// CHECK: %[[VALUES:.*]] = llm.map : tensor<?x1x8xbf16> {
// CHECK: %[[SCALES:.*]] = arith.constant dense<{{\[}}[5.000000e-01], [2.500000e-01]]>
// CHECK-NEXT: %[[CACHED_KEYS:.*]], %[[CACHED_VALUES:.*]] = llm.append_e4m3 to 1 scales(%[[SCALES]] : tensor<2x1xf32>) : tensor<?x1x8xf8E4M3FN> key
// CHECK: llm.element %arg0
// CHECK: } value {
// CHECK: llm.element %[[VALUES]]
// CHECK: llm.attention %[[CACHED_KEYS]], %[[CACHED_VALUES]]
func.func @e4m3(%x: !heads) -> !heads attributes {
    llm.cache_type = bf16, llm.e4m3_caches,
    llm.cache_scales = [array<f32: 9.0>, array<f32: 0.5>, array<f32: 0.25>]} {
  %keys = llm.kv_append %x to 1 : !heads
  %values = llm.kv_append %x to 2 : !heads
  %0 = llm.attention %keys, %values : !heads -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %query = llm.element %x[%token, %head, %i] : !heads
    llm.yield %query
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : !heads
}

// -----

!heads = tensor<?x1x8xf32>
func.func @oneCache(%x: !heads) -> !heads attributes {llm.cache_type = bf16, llm.e4m3_caches} {
  %cache = llm.kv_append %x to 0 : !heads
  // expected-error @+1 {{needs two caches that are only read together; leave out --kv-dtype fp8}}
  %0 = llm.attention %cache, %cache : !heads -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %query = llm.element %x[%token, %head, %i] : !heads
    llm.yield %query
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : !heads
}
