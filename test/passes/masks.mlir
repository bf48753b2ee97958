// RUN: diecast-opt %s --llm-to-h100='context=64 batch=4 stop-after=convert-llm-to-tile' | FileCheck %s
// RUN: diecast-opt %s --llm-to-x86='context=64 batch=4 stop-after=convert-llm-to-vector' | FileCheck %s

// The masks have a bit for each output and token. The runtime cuts a step before the first launch
// that reads them, so that must be the head, and no other may.
// CHECK-LABEL: plan.entry @step1
// CHECK: plan.launch
// CHECK: %[[MASKS:.*]] = plan.state masks "masks" rows 1 : memref<?x4xi32, #tile.settled>
// CHECK: plan.launch @{{.*}}128x8{{.*}}%[[MASKS]]{{[,)]}}
// CHECK-NOT: %[[MASKS]]{{[,)]}}
// CHECK: plan.launch @commit
// CHECK-NOT: %[[MASKS]]{{[,)]}}
// CHECK-LABEL: plan.entry
// CHECK: plan.state masks "masks" rows 4

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x128xf32> attributes {llm.cache_type = bf16} {
  %table = llm.weight "table" as head : tensor<128x8xbf16>
  %x = llm.gather %table, %ids : (tensor<128x8xbf16>, tensor<?xi32>) -> tensor<?x8xf32>
  %logits = llm.matmul %x, %table : (tensor<?x8xf32>, tensor<128x8xbf16>) -> tensor<?x128xf32>
  return %logits : tensor<?x128xf32>
}
