// RUN: diecast-opt %s --llm-shard=gpus=4 | FileCheck %s
// RUN: %layer-after llm-shard --gpus 2 | FileCheck %s --check-prefix=LAYER

// Attention is split by heads and the MLP by its width, so a layer has two sums.
// LAYER: llm.attention
// LAYER-NOT: llm.all_gather
// LAYER-COUNT-2: llm.all_reduce
// LAYER-NOT: llm.all_reduce

!x = tensor<?x128xf32>
!wide = tensor<?x512xf32>

// CHECK-LABEL: @mlp
// CHECK: llm.weight "up" shard <axis = 0, length = 512> : tensor<128x128xbf16>
// CHECK: math.exp {{.*}} : tensor<?x128xf32>
// CHECK: llm.weight "down" shard <axis = 1, length = 512> : tensor<128x128xbf16>
// CHECK-NEXT: %[[TERM:.*]] = llm.matmul
// CHECK-NEXT: %[[SUM:.*]] = llm.all_reduce %[[TERM]] over 4
// CHECK-NEXT: arith.addf %arg0, %[[SUM]]
func.func @mlp(%x: !x) -> !x {
  %up = llm.weight "up" : tensor<512x128xbf16>
  %0 = llm.matmul %x, %up : (!x, tensor<512x128xbf16>) -> !wide
  %1 = math.exp %0 : !wide
  %down = llm.weight "down" : tensor<128x512xbf16>
  %2 = llm.matmul %1, %down : (!wide, tensor<128x512xbf16>) -> !x
  %3 = arith.addf %x, %2 : !x
  return %3 : !x
}

// The last GPU's piece is padded, and the gather leaves the padding out.
// CHECK-LABEL: @head
// CHECK: llm.weight "head" shard <axis = 0, length = 500> : tensor<128x128xbf16>
// CHECK: %[[ALL:.*]] = llm.all_gather {{.*}} : tensor<?x128xf32> to tensor<?x500xf32>
// CHECK-NEXT: return %[[ALL]]
func.func @head(%x: !x) -> tensor<?x500xf32> {
  %head = llm.weight "head" : tensor<500x128xbf16>
  %0 = llm.matmul %x, %head : (!x, tensor<500x128xbf16>) -> tensor<?x500xf32>
  return %0 : tensor<?x500xf32>
}

// No matmul makes this input, so every GPU has all of it and no sum is needed.
// CHECK-LABEL: @wholeInput
// CHECK-NOT: llm.all_reduce
// CHECK: return
func.func @wholeInput(%x: !wide) -> !x {
  %down = llm.weight "down" : tensor<128x512xbf16>
  %0 = llm.matmul %x, %down : (!wide, tensor<128x512xbf16>) -> !x
  return %0 : !x
}
