// A collective on its way to machine code.
// RUN: %layer-after llm-expand-collectives --gpus 8 > %t
// RUN: FileCheck %s --implicit-check-not=llm.all_ < %t
// RUN: %layer-after plan-memory --gpus 2 | FileCheck %s --check-prefix=PLAN
// RUN: %layer-after convert-tile-to-nvvm --gpus 2 | FileCheck %s --check-prefix=NVVM

// A short step pushes every term to every GPU.
// CHECK-LABEL: @step1{{[( ]}}
// CHECK: llm.barrier over 8
// CHECK: #llm.peers
// CHECK: llm.exchange %{{.*}} over 8 {{.*}} to tensor<8x{{[0-9]+}}xbf16>
// CHECK-NOT: all_to_all

// A longer one sends each term to one GPU, which sends the sum to all.
// CHECK-LABEL: @step64
// CHECK: llm.exchange all_to_all {{.*}} to tensor<64x{{[0-9]+}}xbf16>
// CHECK: llm.exchange %{{.*}} to tensor<64x{{[0-9]+}}xbf16>

// Scoring leaves the moving to the runtime.
// CHECK-LABEL: @score128
// CHECK-NOT: {{llm.barrier|#llm.peers}}
// CHECK: llm.exchange

// PLAN: tile.meet_peers {{.*}} within 30
// PLAN-LABEL: plan.entry @step1{{[( ]}}
// PLAN: plan.peer_slot {{.*}} of 1 rows 1
// PLAN: plan.transfer pushed
// PLAN-LABEL: plan.entry @score128
// PLAN-NOT: pushed
// PLAN: plan.transfer %

// NVVM: st.release.sys
// NVVM: ld.acquire.sys
// NVVM: trap
