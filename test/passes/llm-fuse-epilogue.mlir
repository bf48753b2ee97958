// RUN: diecast-opt %s --llm-outline --llm-fuse-epilogue \
// RUN:   | FileCheck %s --implicit-check-not=llm.map --implicit-check-not=llm.part

!row = tensor<?x8xf32>
!heads = tensor<?x2x4xf32>
!head = tensor<?x1x8xf32>
!weight = tensor<8x8xbf16>

// CHECK-LABEL: @residual
// CHECK: llm.part
// CHECK-NEXT: ^bb0(%[[TOKEN:.*]]: i32, %[[FEATURE:.*]]: i32, %[[SUM:.*]]: f32)
// CHECK: %[[X:.*]] = llm.element %arg0[%[[TOKEN]], %[[FEATURE]]]
// CHECK: arith.subf %[[X]], %[[SUM]]
func.func @residual(%x: !row) -> !row {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = arith.subf %x, %0 : !row
  return %1 : !row
}

// CHECK-LABEL: @secondReader
// CHECK: llm.part
// CHECK: llm.map
func.func @secondReader(%x: !row) -> (!row, !row) {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = arith.subf %x, %0 : !row
  return %0, %1 : !row, !row
}

// CHECK-LABEL: @norm
// CHECK: llm.part
// CHECK: llm.map
func.func @norm(%x: !row) -> !row {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.rms_norm %0 epsilon 0.5 : !row
  return %1 : !row
}

// CHECK-LABEL: @otherElement
// CHECK: llm.part
// CHECK: llm.map
func.func @otherElement(%x: !row) -> tensor<?x2x2x2xf32> {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.reshape %0 : !row to tensor<?x2x2x2xf32>
  %2 = llm.transpose %1 [0, 2, 1, 3] : tensor<?x2x2x2xf32> to tensor<?x2x2x2xf32>
  return %2 : tensor<?x2x2x2xf32>
}

// CHECK-LABEL: @someFeatures
// CHECK: llm.part
// CHECK: llm.map
func.func @someFeatures(%x: !row) -> tensor<?x5xf32> {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.slice %0 from 0 : !row to tensor<?x5xf32>
  return %1 : tensor<?x5xf32>
}

// CHECK-LABEL: @epilogueIsTaken
// CHECK: llm.part
// CHECK: math.exp
// CHECK: llm.map
// CHECK: math.tanh
func.func @epilogueIsTaken(%x: !row) -> !row {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = math.exp %0 : !row
  %2 = math.tanh %1 : !row
  return %2 : !row
}

// CHECK-LABEL: @gate
// CHECK-DAG: %[[GATE:.*]] = llm.weight "gate"
// CHECK-DAG: %[[UP:.*]] = llm.weight "up"
// CHECK: llm.part %[[GATE]], %[[UP]]
// CHECK-NEXT: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %[[G:.*]]: f32, %[[U:.*]]: f32)
// CHECK: arith.divf %[[U]], %[[G]]
func.func @gate(%x: !row) -> !row {
  %gate = llm.weight "gate" : !weight
  %up = llm.weight "up" : !weight
  %0 = llm.matmul %x, %gate : (!row, !weight) -> !row
  %1 = llm.matmul %x, %up : (!row, !weight) -> !row
  %2 = arith.divf %1, %0 : !row
  return %2 : !row
}

// CHECK-LABEL: @gateOfTwoInputs
// CHECK: %[[FIRST:.*]] = llm.fused_matmul
// CHECK: llm.part
// CHECK: llm.part
// CHECK: llm.element %[[FIRST]]
func.func @gateOfTwoInputs(%x: !row, %y: !row) -> !row {
  %gate = llm.weight "gate" : !weight
  %up = llm.weight "up" : !weight
  %0 = llm.matmul %x, %gate : (!row, !weight) -> !row
  %1 = llm.matmul %y, %up : (!row, !weight) -> !row
  %2 = arith.divf %1, %0 : !row
  return %2 : !row
}

// CHECK-LABEL: @gateOfTwoTypes
// CHECK-COUNT-2: llm.part
func.func @gateOfTwoTypes(%x: !row) -> !row {
  %gate = llm.weight "gate" : !weight
  %up = llm.weight "up" : tensor<8x8xf16>
  %0 = llm.matmul %x, %gate : (!row, !weight) -> !row
  %1 = llm.matmul %x, %up : (!row, tensor<8x8xf16>) -> !row
  %2 = arith.divf %1, %0 : !row
  return %2 : !row
}

// CHECK-LABEL: @rope
// CHECK: llm.part %{{.*}} pair 2
// CHECK-NEXT: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %[[LOW:.*]]: f32, %[[HIGH:.*]]: f32)
// CHECK: arith.negf %[[HIGH]]
// CHECK: %[[NEW_LOW:.*]] = arith.select %false
// CHECK: math.fma %[[LOW]]
// CHECK: %[[NEW_HIGH:.*]] = arith.select %true
// CHECK: llm.yield %[[NEW_LOW]], %[[NEW_HIGH]]
func.func @rope(%x: !row, %frequencies: tensor<2xf32>) -> !heads {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.reshape %0 : !row to !heads
  %2 = llm.rope %1, %frequencies : !heads, tensor<2xf32>
  return %2 : !heads
}

// CHECK-LABEL: @ropeOnPartOfAHead
// CHECK: llm.part %{{[0-9]+}} :
// CHECK: llm.map
func.func @ropeOnPartOfAHead(%x: !row, %frequencies: tensor<1xf32>) -> tensor<?x2x2xf32> {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.reshape %0 : !row to !heads
  %2 = llm.slice %1 from 0 : !heads to tensor<?x2x2xf32>
  %3 = llm.rope %2, %frequencies : tensor<?x2x2xf32>, tensor<1xf32>
  return %3 : tensor<?x2x2xf32>
}

// CHECK-LABEL: @cacheAppend
// CHECK: %[[CACHE:.*]] = llm.fused_matmul : tensor<?x1x8xf32>
// CHECK: llm.part {{.*}} into #llm.cache<3>
// CHECK: llm.attention %[[CACHE]]
func.func @cacheAppend(%x: !row, %q: f32) -> !head {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.reshape %0 : !row to !head
  %2 = llm.kv_append %1 to 3 : !head
  %3 = llm.attention %2, %2 : !head -> !head query {
  ^bb0(%token: i32, %head: i32, %i: i32):
    llm.yield %q
  } score {
  ^bb0(%dot: f32):
    llm.yield %dot
  }
  return %3 : !head
}

// CHECK-LABEL: @draw
// CHECK: %[[LOGITS:.*]] = llm.fused_matmul
// CHECK: llm.part {{.*}} into #llm.draw<7>
// CHECK: llm.commit %[[LOGITS]]
func.func @draw(%x: !row) -> !row {
  %w = llm.weight "w" : !weight
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.sample %0 among 7 : !row
  return %1 : !row
}
