// A ragged step: up to 8 tokens of up to 4 sequences, in any proportion.
// RUN: diecast-opt %s --llm-schedule=context=256 --convert-llm-to-tile=context=256 \
// RUN:   --canonicalize --cse | FileCheck %s

// Each token finds its slot in the step's table, its position from the slot's state and its own
// offset, and its page in the slot's page table.
// CHECK-LABEL: tile.kernel @rows_64
// CHECK-NEXT: ^bb0(%[[TOKENS:.*]]: memref<?x4xi32, #tile.settled>, %[[STATES:.*]]: memref<?x18xi32, #tile.settled>, %[[PAGES:.*]]: memref<?x4xi32, #tile.settled>, %[[CACHE:.*]]: memref
// CHECK: tile.map {{.*}} rows %
// CHECK: %[[SLOT:.*]] = tile.load %[[TOKENS]][%[[ROW:.*]], %c0_i32]
// CHECK-NEXT: %[[START:.*]] = tile.load %[[STATES]][%[[SLOT]], %c0_i32]
// CHECK-NEXT: %[[OFFSET:.*]] = tile.load %[[TOKENS]][%[[ROW]], %c1_i32]
// CHECK-NEXT: %[[POSITION:.*]] = arith.addi %[[START]], %[[OFFSET]]
// CHECK-NEXT: %[[PAGE:.*]] = arith.divui %[[POSITION]], %c64_i32
// CHECK-NEXT: tile.load %[[PAGES]][%[[SLOT]], %[[PAGE]]]
// CHECK: tile.store %{{.*}}, %[[CACHE]]

// A block loops over its items of the work list. It masks only a tile of keys that has some after
// the first query, or before the last query's window.
// CHECK-LABEL: tile.kernel @attention
// CHECK: %[[BLOCK:.*]] = tile.block_index 0
// CHECK-NEXT: %[[FIRST:.*]] = tile.load %[[LIST:.*]][%[[BLOCK]], %c0_i32]
// CHECK: %[[END:.*]] = tile.load %[[LIST]]
// CHECK-NEXT: %[[ITEMS:.*]] = arith.subi %[[END]], %[[FIRST]]
// CHECK-NEXT: scf.for %{{.*}} = %c0_i32 to %[[ITEMS]]
// CHECK: tile.stream
// CHECK: tile.mma_wait
// CHECK: arith.subi %{{.*}}, %c99_i32
// CHECK: %[[HIDES:.*]] = arith.ori
// CHECK-NEXT: scf.if %[[HIDES]]
// CHECK-COUNT-2: arith.select
// CHECK: } else {

// CHECK-LABEL: plan.entry @step8 <tokens = 8, sequences = 4>
// CHECK: plan.state tokens "tokens" rows 9
// CHECK: plan.state sequences "sequences" rows 4
// CHECK: plan.state page_tables "page_tables100" rows 4 window 100
// CHECK: plan.work_list <window = 100, kvHeads = 2,
// CHECK: plan.launch @attention{{.*}} grid [132, 1, 1]

!heads = tensor<?x2x64xf32>
!cache = tensor<?x2x64xbf16>
func.func @step8(%ids: tensor<?xi32>) -> !heads attributes {llm.entry = #llm.entry<tokens = 8, sequences = 4>} {
  %keys = llm.map : !cache into #llm.cache<0> {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %position = llm.position %token
    %x = arith.sitofp %position : i32 to f32
    llm.yield %x
  }
  %0 = llm.attention %keys, %keys window 100 : !cache -> !heads query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    %x = arith.sitofp %i : i32 to f32
    llm.yield %x
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %0 : !heads
}
