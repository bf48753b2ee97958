// The registered pipeline, on quantized weights.
// DEFINE: %{lower} = diecast-opt %S/Inputs/two-matmuls.mlir --llm-to-h100

// An int4 record is 36 lines: 4 of scales and 32 of elements. Each of the two that span the depth
// is unpacked into wgmma's first operand, and the one token is the second.
// RUN: %{lower}='quant=int4 context=1 stop-after=convert-llm-to-tile' | FileCheck %s --check-prefix=INT4
// INT4-LABEL: tile.kernel @swapped_256x256
// INT4: tile.stream %c2_i32
// INT4: tile.fetch {{.*}} settled %true {evict_first} : !tile.tensor_map<36, bf16>
// INT4: tile.fetch {{.*}} settled %false : {{.*}} to !tile.shared<8, 128, bf16>
// INT4: ^bb0(%{{.*}}: i32, %[[RECORD:.*]]: !tile.shared<40, 64, bf16>, %[[INPUT:.*]]: !tile.shared<8, 128, bf16>, %[[SUMS:.*]]: tensor
// INT4-NEXT: %[[WEIGHTS:.*]] = tile.dequantize <int4, group = 32> from %[[RECORD]]
// INT4-NEXT: tile.mma %[[WEIGHTS]], %[[INPUT]] onto %[[SUMS]]
// INT4-LABEL: plan.entry @step1
// INT4: from ["table"] [64, 256] : memref<?x256xbf16
// INT4: rows 4 from ["inner"] [256, 256] in records of <int4, group = 32> : memref<?x4608xbf16
// INT4: rows 1 from ["head"] [64, 256] in records of <int8, group = 32>

// Threads load the record, so a proxy fence stands between that and the release of its stage.
// RUN: %{lower}='quant=int4 context=1 stop-after=tile-pipeline' | FileCheck %s --check-prefix=FENCE
// FENCE-LABEL: tile.kernel @swapped_256x256
// FENCE: tile.dequantize
// FENCE-NEXT: tile.proxy_fence
// FENCE-NEXT: tile.mma
// FENCE: tile.barrier_arrive
// FENCE: tile.prefetch_map

// In fp8, a small step unpacks the weights. A large one rounds its input in a kernel before, and
// multiplies e4m3 by e4m3 from zeros, so that each record's sum can be added in f32.
// RUN: %{lower}='quant=fp8 context=128 stop-after=convert-llm-to-tile' | FileCheck %s --check-prefix=FP8
// FP8: tile.kernel @[[SMALL:swapped_256x256_0]]
// FP8: tile.dequantize <fp8, group = 0>
// FP8: tile.kernel @[[ROUND:round_256_0]]
// FP8: tile.pack_e4m3
// FP8: tile.kernel @[[LARGE:swapped_256x256_[0-9]+]]
// FP8-NOT: tile.dequantize
// FP8: %[[WORDS:.*]], %{{.*}} = tile.split_record <fp8, group = 0>
// FP8-NEXT: tile.mma %[[WORDS]], %{{[a-z0-9]+}} e4m3 :
// FP8-LABEL: plan.entry @step1 <
// FP8-NOT: plan.launch @round
// FP8: plan.launch @[[SMALL]]
// FP8-LABEL: plan.entry @step128
// FP8: plan.launch @[[ROUND]] grid [128, 1, 1]
// FP8: plan.launch @[[LARGE]]

// RUN: %{lower}='quant=fp8 context=128' | FileCheck %s --check-prefix=WHOLE --implicit-check-not=tile.kernel
// WHOLE: llvm.func @swapped_256x256
// WHOLE: wgmma.mma_async{{.*}}.f32.e4m3.e4m3

// RUN: not %{lower}=stop-after=convert-llm-to-vector 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: stop-after names no pass of this pipeline
