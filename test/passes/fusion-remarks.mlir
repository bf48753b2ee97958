// Each fusion says why it leaves an op a kernel of its own, and says nothing where it succeeds.
// RUN: diecast-opt %s --llm-outline --llm-fuse-elementwise --llm-fuse-epilogue \
// RUN:   --llm-fuse-siblings --h100-fuse-prologue --verify-diagnostics

!row = tensor<?x8xf32>
!weight = tensor<8x8xbf16>
#decode = #llm.entry<tokens = 1>
#prefill = #llm.entry<tokens = 128>

func.func @allFuse(%x: !row) -> !row attributes {llm.entry = #decode} {
  %w = llm.weight "w" : !weight
  %0 = llm.rms_norm %x epsilon 0.5 : !row
  %1 = llm.matmul %0, %w : (!row, !weight) -> !row
  %2 = math.exp %1 : !row
  %3 = arith.addf %2, %x : !row
  return %3 : !row
}

func.func @sharedMap(%x: !row) -> (!row, !row) attributes {llm.entry = #decode} {
  // expected-remark @+1 {{no elementwise fusion: several kernels read it}}
  %0 = math.exp %x : !row
  %1 = math.tanh %0 : !row
  return %0, %1 : !row, !row
}

func.func @normAfterMatmul(%x: !row) -> !row attributes {llm.entry = #decode} {
  %w = llm.weight "w" : !weight
  // expected-remark @+1 {{no epilogue fusion: its reader reduces a row}}
  %0 = llm.matmul %x, %w : (!row, !weight) -> !row
  %1 = llm.rms_norm %0 epsilon 0.5 : !row
  return %1 : !row
}

!int4 = tensor<8x8xbf16, #llm.quantized<int4, group = 32>>
func.func @twoFormats(%x: !row) -> (!row, !row) attributes {llm.entry = #decode} {
  %a = llm.weight "a" : !weight
  %b = llm.weight "b" : !int4
  %0 = llm.matmul %x, %a : (!row, !weight) -> !row
  // expected-remark @+1 {{no siblings fusion: its weights have another format}}
  %1 = llm.matmul %x, %b : (!row, !int4) -> !row
  return %0, %1 : !row, !row
}

func.func @mapBeforeGemm(%x: !row) -> !row attributes {llm.entry = #prefill} {
  %w = llm.weight "w" : !weight
  // expected-remark @+1 {{no prologue fusion: the tensor cores take a GEMM's input straight from memory}}
  %0 = math.exp %x : !row
  %1 = llm.matmul %0, %w : (!row, !weight) -> !row
  return %1 : !row
}
