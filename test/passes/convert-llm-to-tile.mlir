// RUN: %layer-after llm-schedule | diecast-opt --convert-llm-to-tile=context=128 > %t
// RUN: FileCheck %s --check-prefix=PLAN --implicit-check-not=plan.launch < %t
// RUN: FileCheck %s --check-prefix=KERNEL --implicit-check-not=func.func \
// RUN:   --implicit-check-not=llm. --implicit-check-not=tile.barrier < %t

// A layer takes five kernels to decode, and the model three more.
// PLAN-LABEL: plan.entry @step1{{[( ]}}
// PLAN: plan.launch @rows
// PLAN-DAG: plan.weight {{.*}} from ["q"] [64, 64] pair 8
// PLAN-DAG: plan.state cache "cache0"
// PLAN-DAG: plan.state cache "cache1"
// PLAN: plan.launch @gemv_128x64
// PLAN: plan.work_list <window = 0, kvHeads = 2, groupSize = 2, tileQueries = 64, {{.*}} workers = 132,
// PLAN: plan.launch @attention{{.*}} grid [132, 1, 1]
// PLAN: plan.launch @gemv_64x64
// PLAN: plan.weight {{.*}} from ["gate", "up"] [96, 64]
// PLAN: plan.launch @gemv_192x64
// PLAN: plan.launch @gemv_64x96
// PLAN: plan.launch @gemv_101x64
// PLAN: plan.launch @commit

// A short prompt swaps the operands of its matmuls, and its norms are folded.
// PLAN-LABEL: plan.entry @step32
// PLAN: plan.launch @rows
// PLAN: plan.launch @swapped_128x64
// PLAN-COUNT-6: plan.launch
// PLAN-LABEL: plan.entry @step64
// PLAN-COUNT-8: plan.launch

// Equal ops share a kernel, within an entry and between entries.
// PLAN-LABEL: plan.entry @step128
// PLAN: plan.launch @[[EMBED:rows_[0-9_]+]]
// PLAN: plan.launch @[[QKV:gemm_128x64_[0-9]+]]
// PLAN: plan.launch @attention
// PLAN: plan.launch @gemm_64x64
// PLAN: plan.launch @gemm_192x64
// PLAN: plan.launch @{{gemm|swapped}}_64x96
// PLAN: plan.launch @gemv_101x64
// PLAN: plan.launch @commit

// PLAN-LABEL: plan.entry @score32
// PLAN-COUNT-6: plan.launch
// PLAN: plan.launch @swapped_101x64

// PLAN-LABEL: plan.entry @score128
// PLAN: plan.launch @[[EMBED]]
// PLAN: plan.launch @[[QKV]]
// PLAN-COUNT-4: plan.launch
// PLAN: plan.state scores
// PLAN: plan.launch @gemm_101x64

// KERNEL-LABEL: tile.kernel @gemv_128x64
// KERNEL: tile.reduce sum
// KERNEL: tile.stream
// KERNEL: tile.load once
// KERNEL: tile.dot

// A block loops over its items of the work list.
// KERNEL-LABEL: tile.kernel @attention
// KERNEL: scf.for
// KERNEL: tile.share
// KERNEL: tile.stream
// KERNEL-COUNT-2: tile.fetch
// KERNEL: tile.mma %
// KERNEL: tile.reduce max
// KERNEL: tile.clear_rows
// KERNEL: tile.mma %{{.*}} transposed onto

// KERNEL-LABEL: tile.kernel @gemv_101x64
// KERNEL: tile.atomic_max

// Blocks share the summary of a row, and the last to finish draws.
// KERNEL-LABEL: tile.kernel @commit
// KERNEL: math.exp2
// KERNEL: tile.last_arrival
// KERNEL: scf.while
// KERNEL: tile.uniform

// A token's position and page are loaded before the loop, and so are the norm's partial sums.
// KERNEL-LABEL: tile.kernel @swapped_128x64
// KERNEL: tile.map tensor<32x1xf32
// KERNEL: tile.reduce sum
// KERNEL: math.rsqrt
// KERNEL: tile.load %{{.*}} : memref<?x2xi32, #tile.settled>
// KERNEL: tile.stream
// KERNEL-NOT: #tile.settled
// KERNEL-LABEL: tile.kernel @attention

// The residual's epilogue stores the next norm's sums of 32 squares.
// KERNEL-LABEL: tile.kernel @swapped_64x64
// KERNEL: tile.transpose %{{.*}} paired %false : tensor<64x32xf32, {{.*}} to tensor<32x64xf32
// KERNEL: tile.slice %{{.*}} from 0
// KERNEL: tile.slice %{{.*}} from 32

// KERNEL-LABEL: tile.kernel @swapped_192x64
// KERNEL: tile.transpose %{{.*}} paired %true
// KERNEL: tile.deinterleave %{{.*}} : tensor<32x64xf32, {{.*}} to tensor<32x32xf32

// KERNEL-LABEL: tile.kernel @gemm_192x64
// KERNEL: tile.stream
// KERNEL-COUNT-2: tile.fetch
// KERNEL: tile.mma %
// KERNEL: tile.deinterleave
// KERNEL: math.exp
// KERNEL: tile.store
