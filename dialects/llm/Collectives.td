// Tensor parallelism. Every GPU runs the same function, on its own shards of the weights.

include "dialects/llm/Dialect.td"

defvar LLM_GpuCount = ConfinedAttr<I64Attr, [IntMinValue<2>, IntMaxValue<8>]>;

def LLM_RankOp : LLM_Op<"rank", [Pure]> {
  let summary = "In a scalar region, the index of this GPU among those of the model";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def LLM_AllReduceOp : LLM_Op<"all_reduce", [Pure, SameOperandsAndResultType]> {
  let summary = "The sum of a tensor over the GPUs, with the same bits on each";
  let description = [{
    The terms are rounded to bf16 and added in the order of the ranks, and the sum is rounded too.

        %sum = llm.all_reduce %partial over 4 : tensor<?x64xf32>
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$input, LLM_GpuCount:$gpus);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$input `over` $gpus attr-dict `:` type($result)";
}

def LLM_AllGatherOp : LLM_Op<"all_gather", [Pure]> {
  let summary = "The GPUs' columns side by side, as far as the result reaches";
  let description = [{
        %logits = llm.all_gather %own over 4 : tensor<?x128xf32> to tensor<?x500xf32>
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$input, LLM_GpuCount:$gpus);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$input `over` $gpus attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def LLM_ExchangeOp : LLM_Op<"exchange", [Pure, LLM_KernelOpInterface]> {
  let summary = "Moves rows between the GPUs, and computes nothing";
  let description = [{
    The result has an equal slot of rows for each GPU, which holds what that GPU has sent. That is
    all rows of its input or, with `all_to_all`, the slot of them that has the receiver's rank.

    If the input goes into `#llm.peers`, its kernel stores it straight into the others' memory, and
    the exchange is *pushed*. Otherwise the runtime moves it. Only maps may read the result.

        %terms = llm.exchange %sent over 4 : tensor<?x64xbf16> to tensor<32x64xbf16>
  }];
  let arguments = (ins 2DTensorOf<[F32, BF16]>:$input, LLM_GpuCount:$gpus, UnitAttr:$all_to_all);
  let results = (outs 2DTensorOf<[F32, BF16]>:$result);
  let assemblyFormat = [{
    (`all_to_all` $all_to_all^)? $input `over` $gpus attr-dict `:` type($input) `to` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getGpuCount() { return getGpusAttr().getInt(); }
    int64_t getSlotRows() { return getType().getDimSize(0) / getGpuCount(); }
    bool isPushed();
  }];
}

def LLM_BarrierOp : LLM_Op<"barrier", [MemoryEffects<[MemWrite]>, LLM_KernelOpInterface]> {
  let summary = "Starts a step that pushes: waits until every GPU has finished the step before";
  let arguments = (ins LLM_GpuCount:$gpus);
  let assemblyFormat = "`over` $gpus attr-dict";
}
