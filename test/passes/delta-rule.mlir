// The delta rule, whose values are those of the token before.

// The delay moves into the rule's own kernel.
// RUN: diecast-opt %s --llm-to-h100='context=128 stop-after=h100-fuse-prologue' | FileCheck %s --check-prefix=FUSED
// FUSED-LABEL: func.func @step1
// FUSED: llm.delta_rule
// FUSED: } value {
// FUSED: llm.delayed_element %{{.*}} by 1

// Five rounds double the blocks of the inverse, and only a page that is full writes a state.
// RUN: diecast-opt %s --llm-to-h100='context=128 stop-after=convert-llm-to-tile' | FileCheck %s --check-prefixes=H100,PLAN
// H100-LABEL: tile.kernel @delta_32x32{{.*}} attributes {{.*}}crowded
// H100: tile.sync
// H100: scf.for %{{.*}} = %c0_i32 to %c5_i32
// H100-COUNT-2: tile.mma {{.*}}f16
// H100: scf.if
// H100: tile.store

// RUN: diecast-opt %s --llm-to-x86='context=128 stop-after=convert-llm-to-vector' | FileCheck %s --check-prefixes=X86,PLAN
// X86-LABEL: func.func @delta_32x32

// Both what the delay reads and the state are in a pool that keeps only the last pages.
// PLAN-LABEL: plan.entry @step1
// PLAN-DAG: plan.state cache "cache1" rows 64 window 16
// PLAN-DAG: plan.state cache "cache0_state" rows {{[0-9]+}} window 16 : memref<?x{{[0-9]+}}xf32>

!tokens = tensor<?x64xf32>
!heads = tensor<?x2x32xf32>
func.func @forward(%ids: tensor<?xi32>) -> tensor<?x32xf32> attributes {llm.cache_type = bf16} {
  %table = llm.weight "table" as head : tensor<32x64xbf16>
  %x = llm.gather %table, %ids : (tensor<32x64xbf16>, tensor<?xi32>) -> !tokens
  %gates = llm.slice %x from 0 : !tokens to tensor<?x2xf32>
  %heads = llm.reshape %x : !tokens to !heads
  %cache = llm.kv_append %heads to 1 : !heads
  %earlier = llm.delay %cache by 1 : !heads
  %mixed = llm.delta_rule %gates, %gates keys 2 x 32 to 0 : tensor<?x2xf32> -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %element = llm.element %heads[%token, %head, %i] : !heads
    llm.yield %element
  } key {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %element = llm.element %heads[%token, %head, %i] : !heads
    llm.yield %element
  } value {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %element = llm.element %earlier[%token, %head, %i] : !heads
    llm.yield %element
  }
  %y = llm.reshape %mixed : !heads to !tokens
  %logits = llm.matmul %y, %table : (!tokens, tensor<32x64xbf16>) -> tensor<?x32xf32>
  return %logits : tensor<?x32xf32>
}
