// DEFINE: %{lower} = %layer-after convert-llm-to-vector --target cpu
// RUN: %{lower} --cpu avx2 | FileCheck %s --implicit-check-not=call_intrinsic

// A matmul is two launches. The norms are part of the first, and RoPE, the cache appends, SwiGLU and
// the residuals are part of the second.
// CHECK-LABEL: plan.entry @step1{{[( ]}}
// CHECK: plan.launch @rows_64
// CHECK: plan.launch @prepare_64
// CHECK: plan.launch @gemv_128x64
// CHECK: plan.launch @attention_16
// CHECK: plan.launch @prepare_64
// CHECK: plan.launch @gemv_64x64
// CHECK: plan.launch @prepare_64
// CHECK: plan.launch @gemv_192x64
// CHECK: plan.launch @prepare_96
// CHECK: plan.launch @gemv_64x96
// CHECK: plan.launch @prepare_64
// CHECK: plan.launch @gemv_101x64
// CHECK: plan.launch @commit
// CHECK-NOT: plan.launch
// CHECK-LABEL: plan.entry

// Attention is one launch at any length. The task that arrives last merges a split tile.
// RUN: %{lower} --cpu avx2 --batch 2 | FileCheck %s --check-prefix=WORK
// WORK-LABEL: func.func @attention_16
// WORK: llvm.atomicrmw add {{.*}} acq_rel
// WORK: plan.work_list <window = 0, kvHeads = 2, groupSize = 2, {{.*}} foldsRanges = true>

// Each instruction set gets its own dot product, and no other.
// DEFINE: %{only} = FileCheck %s --implicit-check-not=llvm.x86 --check-prefix
// DEFINE: %{intrinsics} = grep -o 'llvm.x86[^"]*' | sort -u
// RUN: %{lower} --cpu avx512+bf16 | %{intrinsics} | %{only}=BF16
// BF16: llvm.x86.avx512bf16.dpbf16ps.512
// RUN: %{lower} --cpu avx512+vnni --quant int4 | %{intrinsics} | %{only}=VNNI
// VNNI: llvm.x86.avx512.vpdpbusd.512
// RUN: %{lower} --cpu avx2+vnni --quant int8 | %{intrinsics} | %{only}=AVX-VNNI
// AVX-VNNI: llvm.x86.avx512.vpdpbusd.256
// RUN: %{lower} --cpu avx2 --quant int4 | %{intrinsics} | %{only}=WORDS
// WORDS-DAG: llvm.x86.avx2.pmadd.ub.sw
// WORDS-DAG: llvm.x86.avx2.pmadd.wd

// A tall tile stores each block's weights unpacked, and then loops over its rows without a shift.
// RUN: %{lower} --cpu avx2 --quant int4 --group-size 32 | FileCheck %s --check-prefix=TALL
// TALL-LABEL: func.func @gemm_128x64
// TALL: arith.shrui {{.*}} : vector<8xi32>
// TALL-NOT: pmadd
// TALL: llvm.store {{.*}} : vector<8xi32>
// TALL: scf.for
// TALL-NOT: arith.shrui {{.*}} : vector<8xi32>
// TALL: llvm.x86.avx2.pmadd.wd

// Only a quantized head looks for outliers in its input. It lists their blocks, and multiplies
// those a second time.
// RUN: %{lower} --cpu avx512+vnni --quant int8 | FileCheck %s --check-prefix=OUTLIERS
// OUTLIERS-NOT: math.absf
// OUTLIERS: func.func @gemv_64x96
// OUTLIERS: func.func @prepare_64
// OUTLIERS: math.absf
// OUTLIERS: func.func @gemv_101x64
// OUTLIERS: %[[LISTED:.*]] = scf.for {{.*}} -> (i32)
// OUTLIERS: %[[SUMS:.*]]:2 = scf.for
// OUTLIERS: vpdpbusd
// OUTLIERS: scf.for {{.*}} to %[[LISTED]] step {{.*}} = %[[SUMS]]#0, {{.*}} = %[[SUMS]]#1)
// OUTLIERS: vpdpbusd
// OUTLIERS: func.func @commit
