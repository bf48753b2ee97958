// Every op prints as it parses, in its own form and in the generic one.
// RUN: diecast-opt %s --verify-roundtrip | FileCheck %s

tile.kernel @kernel warps 1 {
^bb0(%map: !tile.tensor_map<64, bf16>, %buffer: memref<?x64xf32>):
}

// CHECK-LABEL: plan.entry @step128 <tokens = 128, sequences = 4>
plan.entry @step128 <tokens = 128, sequences = 4> {
  // CHECK: plan.weight "q:pair4" rows 16 from ["q"] [8, 60] pair 4
  %weight = plan.weight "q:pair4" rows 16 from ["q"] [8, 60] pair 4 : memref<?x64xbf16>
  // CHECK: plan.constant dense<{{.*}}> : tensor<1x2xf32> as memref
  %table = plan.constant dense<[[1.0, 2.0]]> : tensor<1x2xf32> as memref<?x64xf32>
  // CHECK: plan.state cache "cache0" rows 128
  %cache = plan.state cache "cache0" rows 128 : memref<?x16xbf16>
  // CHECK: plan.state page_tables "page_tables70" rows 4 window 70
  %tables = plan.state page_tables "page_tables70" rows 4 window 70 : memref<?x2xi32>
  // CHECK: plan.work_list <window = 70, kvHeads = 2,
  %work = plan.work_list <window = 70, kvHeads = 2, groupSize = 4, tileQueries = 64, rangePages = 1,
      leastRanges = 4, mostSplits = 16, workers = 132, partials = 512> rows 999 : memref<?x1xi32>
  // CHECK: plan.scratch rows 128 at 256
  %scratch = plan.scratch rows 128 at 256 : memref<?x64xf32>
  // CHECK: plan.tensor_map %{{.*}} columns 60
  %map = plan.tensor_map %weight columns 60 : memref<?x64xbf16> to !tile.tensor_map<64, bf16>
  // CHECK: plan.launch @kernel grid [1, 2, 3]
  plan.launch @kernel grid [1, 2, 3](%map, %scratch) : !tile.tensor_map<64, bf16>, memref<?x64xf32>
}
