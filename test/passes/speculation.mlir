// RUN: diecast-opt %s --llm-specialize='batch=2 steps=1 drafts=3 verifying=8 proposing=1,8' \
// RUN:   | FileCheck %s --implicit-check-not=func.func
// RUN: diecast-opt %s --llm-to-h100='context=64 drafts=3 stop-after=llm-narrow' \
// RUN:   | FileCheck %s --check-prefix=FUSED
// RUN: diecast-opt %s --llm-to-h100='context=64 drafts=3 stop-after=convert-llm-to-tile' \
// RUN:   | FileCheck %s --check-prefixes=TILE,PLAN
// RUN: diecast-opt %s --llm-to-x86='context=64 drafts=3 stop-after=convert-llm-to-vector' \
// RUN:   | FileCheck %s --check-prefix=PLAN

// CHECK-LABEL: func.func @step1(
// CHECK-SAME: #llm.entry<tokens = 1>

// An entry that verifies may draw from every token, and keeps the features of all.
// CHECK-LABEL: func.func @verify8(
// CHECK-SAME: #llm.entry<tokens = 8, sequences = 2, drafts = 3>
// CHECK: return %{{.*}} : tensor<8x16xf32, #llm.outputs>, tensor<?x8xf32>

// CHECK-LABEL: func.func @draft1(
// CHECK-SAME: #llm.entry<tokens = 1, drafts = 3, proposes = true, lag = 1>
// CHECK: llm.sample %{{.*}} among 4

// A drafter keeps the features of its outputs alone.
// CHECK-LABEL: func.func @draft8(
// CHECK: return %{{.*}} : tensor<2x4xf32, #llm.outputs>, tensor<2x8xf32, #llm.outputs>

// The features are stored by the matmul that makes them, before the commit moves the positions on.
// FUSED-LABEL: func.func @verify8(
// FUSED: llm.part {{.*}} into #llm.features
// FUSED: llm.commit
// FUSED-NEXT: return

// The verifier has a thread for each row, and no loop.
// TILE-LABEL: tile.kernel @accept
// TILE: tile.map tensor<32x1xf32
// TILE-NOT: scf.
// TILE: tile.store
// TILE-LABEL: tile.kernel

// PLAN-LABEL: plan.entry @step1
// PLAN: plan.state cache "features" rows 64
// PLAN-NOT: @accept
// PLAN-LABEL: plan.entry @verify
// PLAN: plan.state drafts "drafts" rows 1 : memref<?x32xi32, #tile.settled>
// PLAN: plan.launch @commit
// PLAN: plan.launch @accept{{.*$}}
// PLAN-NEXT: }
// PLAN-LABEL: plan.entry @draft1
// PLAN: plan.state cache "features" rows 64
// PLAN: plan.state draft_logits
// PLAN-NOT: @accept

!row = tensor<?x8xf32>
func.func @forward(%ids: tensor<?xi32>) -> (tensor<?x16xf32>, !row)
    attributes {llm.cache_type = bf16} {
  %table = llm.weight "table" as head : tensor<16x8xbf16>
  %x = llm.gather %table, %ids : (tensor<16x8xbf16>, tensor<?xi32>) -> !row
  %logits = llm.matmul %x, %table : (!row, tensor<16x8xbf16>) -> tensor<?x16xf32>
  %fc = llm.weight "fc" : tensor<8x8xbf16>
  %features = llm.matmul %x, %fc : (!row, tensor<8x8xbf16>) -> !row
  return %logits, %features : tensor<?x16xf32>, !row
}

func.func @draft(%ids: tensor<?xi32>, %features: !row) -> (tensor<?x4xf32>, !row)
    attributes {llm.cache_type = bf16, llm.token_ids = dense<[0.0, 3.0, 4.0, 9.0]> : tensor<4xf32>} {
  %table = llm.weight "table" as head : tensor<16x8xbf16>
  %x = llm.gather %table, %ids : (tensor<16x8xbf16>, tensor<?xi32>) -> !row
  %hidden = arith.addf %x, %features : !row
  %head = llm.weight "small head" as head : tensor<4x8xbf16>
  %logits = llm.matmul %hidden, %head : (!row, tensor<4x8xbf16>) -> tensor<?x4xf32>
  return %logits, %hidden : tensor<?x4xf32>, !row
}
