// Each token takes 2 of 4 gated experts.
// DEFINE: %{h100} = diecast-opt %s --llm-to-h100

// The router keeps its 16 bits, and the gate joins the matmul of `up`.
// RUN: %{h100}='quant=int4 context=8 stop-after=llm-fuse-siblings' | FileCheck %s --check-prefix=FUSED
// FUSED-LABEL: func.func @step1
// FUSED: llm.weight "router" as router : tensor<4x128xbf16>
// FUSED: llm.weight "gate" : tensor<4x64x128xbf16, #llm.quantized<int4
// FUSED: llm.route
// FUSED: llm.fused_matmul groups(%{{.*}}) : tensor<?x64xf32, #llm.routed<2>>
// FUSED: llm.part %{{[^,]*}}, %{{.*}} : tensor<4x64x128xbf16
// FUSED: llm.fused_matmul groups(%{{.*}}) : tensor<?x128xf32, #llm.routed<2>>
// FUSED-COUNT-2: math.fma

// With one token, the route and the sum over the experts are tails of the matmuls before them.
// RUN: %{h100}='context=8 stop-after=h100-fuse-tails' | FileCheck %s --check-prefix=TAILS
// TAILS-LABEL: func.func @step1
// TAILS: llm.route {{.*}}tail
// TAILS-COUNT-2: llm.fused_matmul groups
// TAILS: llm.map {{.*}}tail
// TAILS-LABEL: func.func @step8
// TAILS-NOT: tail

// A route takes a number from its expert's counter. A tile of the grouped matmul learns its expert
// from the kernel before, so it can fetch nothing early.
// RUN: %{h100}='context=8 stop-after=convert-llm-to-tile' | FileCheck %s --check-prefix=H100
// H100-LABEL: tile.kernel @gemv_4x128
// H100: tile.last_arrival
// H100-COUNT-2: tile.reduce max
// H100-LABEL: tile.kernel @swapped_4x128x128
// H100: tile.stream {{.*}}late
// H100: tile.mma
// H100-LABEL: tile.kernel @route_4
// H100-COUNT-2: tile.reduce max
// H100: tile.increment
// H100: tile.sync
// H100-LABEL: plan.entry @step1
// H100: rows 512 from ["gate", "up"] [64, 128] {experts = 4 : i64}

// With AVX512-BF16, no matmul's input is rounded to bf16, unless the experts are quantized.
// DEFINE: %{bf16} = diecast compile %s --random-weights 0 --context 8 --target cpu --cpu avx512+bf16 -o - --stop-after convert-llm-to-vector
// RUN: %{bf16} | FileCheck %s --check-prefix=UNROUNDED --implicit-check-not=dpbf16ps
// UNROUNDED: func.func @gemv_4x128
// RUN: %{bf16} --quant int4 | FileCheck %s --check-prefix=ROUNDED
// ROUNDED: dpbf16ps

// One token has two experts, so the grid has tasks for just two.
// RUN: diecast-opt %s --llm-to-x86='context=8 stop-after=convert-llm-to-vector' | FileCheck %s --check-prefix=X86
// X86-LABEL: plan.entry @step1
// X86: plan.launch @choose_4
// X86: plan.launch @sort_4{{.*}} grid [1, 1, 1]
// X86: plan.launch @prepare_128{{.*}} grid [1, 1, 1]
// X86: plan.launch @grouped1_4x128x128{{.*}} grid [8, 1, 1]
// X86: plan.launch @prepare_64{{.*}} grid [2, 1, 1]

!tokens = tensor<?x128xf32>
!routes = tensor<?x128xf32, #llm.routed<2>>
!inner = tensor<?x64xf32, #llm.routed<2>>
func.func @forward(%ids: tensor<?xi32>) -> tensor<?x32xf32> attributes {llm.cache_type = bf16} {
  %table = llm.weight "table" as head : tensor<32x128xbf16>
  %router = llm.weight "router" as router : tensor<4x128xbf16>
  %gate = llm.weight "gate" : tensor<4x64x128xbf16>
  %up = llm.weight "up" : tensor<4x64x128xbf16>
  %down = llm.weight "down" : tensor<4x128x64xbf16>
  %x = llm.gather %table, %ids : (tensor<32x128xbf16>, tensor<?xi32>) -> !tokens
  %scores = llm.matmul %x, %router : (!tokens, tensor<4x128xbf16>) -> tensor<?x4xf32>
  %r:5 = llm.route %scores choices 2 renormalized : tensor<?x4xf32>
  %rows = llm.gather %x, %r#2 : (!tokens, tensor<?xi32, #llm.routed<2>>) -> !routes
  %g = llm.grouped_matmul %rows, %gate, %r#4 : (!routes, tensor<4x64x128xbf16>, tensor<4x3xi32>) -> !inner
  %u = llm.grouped_matmul %rows, %up, %r#4 : (!routes, tensor<4x64x128xbf16>, tensor<4x3xi32>) -> !inner
  %h = arith.mulf %g, %u : !inner
  %d = llm.grouped_matmul %h, %down, %r#4 : (!inner, tensor<4x128x64xbf16>, tensor<4x3xi32>) -> !routes
  %y = llm.combine %d, %r#0, %r#1 : (!routes, tensor<?x2xf32>, tensor<?x2xi32>) -> !tokens
  %logits = llm.matmul %y, %table : (!tokens, tensor<32x128xbf16>) -> tensor<?x32xf32>
  return %logits : tensor<?x32xf32>
}
