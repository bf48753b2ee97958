// Ops that each become one kernel, and the scalar ops inside their regions. A region computes one
// element from its i32 indices, and reads other tensors with `llm.element`. Layout changes are
// then index arithmetic, and fusing is inlining one region into another.

include "dialects/llm/Dialect.td"

def LLM_MapOp : LLM_Op<"map", [Pure, LLM_KernelOpInterface]> {
  let summary = "A tensor given element by element";
  let description = [{
    This divides each row by its sum:

        %shares = llm.map : tensor<?x64xf32> {
        ^bb0(%token: i32, %column: i32):
          %sum = llm.fold sum 64 {
          ^bb0(%k: i32):
            %term = llm.element %x[%token, %k] : tensor<?x64xf32>
            llm.yield %term
          }
          %own = llm.element %x[%token, %column] : tensor<?x64xf32>
          %share = arith.divf %own, %sum : f32
          llm.yield %share
        }
  }];
  let arguments = (ins OptionalAttr<LLM_Destination>:$destination);
  let results = (outs LLM_Stored:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "attr-dict `:` type($result) (`into` $destination^)? $body";
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getInputRegionCount() { return 1; }
    mlir::Attribute getDestinationOf(unsigned) { return getDestinationAttr(); }
  }];
}

def LLM_FusedMatmulOp : LLM_Op<"fused_matmul", [Pure, NoTerminator, LLM_KernelOpInterface]> {
  let summary = "One input times several weights, with the work before and after";
  let description = [{
    `input` gives the element at (token, k). Each `llm.part` of `parts` makes one result. This is
    a gated MLP's first half, without its activation:

        %hidden = llm.fused_matmul : tensor<?x96xf32> input {
        ^bb0(%token: i32, %k: i32):
          %element = llm.element %x[%token, %k] : tensor<?x64xf32>
          llm.yield %element
        } parts {
          llm.part %gate, %up : tensor<96x64xbf16>, tensor<96x64xbf16> {
          ^bb0(%token: i32, %feature: i32, %gateSum: f32, %upSum: f32):
            %product = arith.mulf %gateSum, %upSum : f32
            llm.yield %product
          }
        }

    With the `groups` of an `llm.route`, the weights are stacks, and a route stands for each token.
  }];
  let arguments = (ins Optional<2DTensorOf<[I32]>>:$groups);
  let results = (outs Variadic<LLM_Stored>:$results);
  let regions = (region SizedRegion<1>:$input, SizedRegion<1>:$parts);
  let assemblyFormat = [{
    (`groups` `(` $groups^ `:` type($groups) `)`)? attr-dict `:` type($results)
    `input` $input `parts` $parts
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    llvm::SmallVector<PartOp, 3> getPartOps();
    /// The size of the contracted axis.
    int64_t getDepth();
    /// The matrices in each weight: 1, unless it has groups.
    int64_t getExpertCount();
    /// That of all its weights.
    format::WeightFormat getWeightFormat();
    /// Whether it multiplies by the weight that has the role `head`.
    bool isHead();
    unsigned getInputRegionCount() { return 1; }
    mlir::Attribute getDestinationOf(unsigned result);
  }];
}

def LLM_PartOp : LLM_Op<"part", [HasParent<"FusedMatmulOp">, RecursivelySpeculatable]> {
  let summary = "The weights and the epilogue of one result of a fused matmul";
  let description = [{
    The epilogue takes (token, feature) and one sum for each weight, and yields the element. Two
    weights make a gate. With `pair`, it takes the sums of one weight at `feature` and at
    `feature + pair`, and yields both elements; that is how RoPE fuses.
  }];
  let arguments = (ins Variadic<TensorRankOf<[F32, BF16, F16], [2, 3]>>:$weights,
                       OptionalAttr<I64Attr>:$pair,
                       OptionalAttr<LLM_Destination>:$destination);
  let regions = (region SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $weights (`pair` $pair^)? attr-dict `:` type($weights) (`into` $destination^)? $epilogue
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    mlir::RankedTensorType getWeightType();
    int64_t getFeatureCount() { return getWeightType().getShape().drop_back().back(); }
    int64_t getDepth() { return getWeightType().getShape().back(); }
    /// Whether the epilogue takes two sums.
    bool hasPartners() { return getPair() || getWeights().size() == 2; }
    /// The result of the enclosing op that this part makes.
    mlir::OpResult getOutput();
  }];
}

def LLM_SideOutputsOp : LLM_Op<"side_outputs", [Pure]> {
  let summary = "Two more results of the kernel that computes `source`, from the values it holds";
  let description = [{
    The region takes a token, a feature and that element of `source`. It yields the element of
    `elements`, and a term. `sums` has a column for each token that the entry has room for, and in
    each row the sum of the terms of `span` features.

    This is the first half of a folded RMSNorm:

        %weighted, %squares = llm.side_outputs %x span 32
            : tensor<?x64xf32> to tensor<?x64xbf16>, tensor<2x8xf32> {
        ^bb0(%token: i32, %feature: i32, %value: f32):
          %gain = llm.element %gains[%feature] : tensor<64xf32>
          %product = arith.mulf %value, %gain : f32
          %square = arith.mulf %value, %value : f32
          llm.yield %product, %square
        }
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$source, ConfinedAttr<I64Attr, [IntPositive]>:$span);
  let results = (outs LLM_Stored:$elements, 2DTensorOf<[F32]>:$sums);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $source `span` $span attr-dict `:` type($source) `to` type($elements) `,` type($sums) $body
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// Null if `source` has none.
    static SideOutputsOp of(mlir::Value source);
  }];
}

def LLM_CommitOp : LLM_Op<"commit", [MemoryEffects<[MemWrite]>, LLM_KernelOpInterface]> {
  let summary = "Ends the draw that made `logits`: reports its token and advances the sequence";
  let arguments = (ins 2DTensorOf<[F32]>:$logits);
  let assemblyFormat = "$logits attr-dict `:` type($logits)";
  let hasVerifier = 1;
}

def LLM_ObserveOp : LLM_Op<"observe", [MemoryEffects<[MemWrite]>, LLM_KernelOpInterface]> {
  let summary = "Keeps `rows` in memory, where the host reads them as the input of `matrices`";
  let description = [{
    With the `groups` of an `llm.route`, the matrices are stacks, and each expert has its own rows.

        llm.observe %x for ["gate", "up"] : tensor<?x64xf32>
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$rows, Optional<2DTensorOf<[I32]>>:$groups,
                       StrArrayAttr:$matrices);
  let assemblyFormat = [{
    $rows (`groups` `(` $groups^ `:` type($groups) `)`)? `for` $matrices attr-dict `:` type($rows)
  }];
}

def LLM_ElementOp : LLM_Op<"element", [Pure, DeclareOpInterfaceMethods<InferTypeOpInterface>]> {
  let summary = "One element of a tensor; floats come as f32";
  let arguments = (ins AnyRankedTensor:$tensor, Variadic<I32>:$indices);
  let results = (outs AnyTypeOf<[F32, I32]>:$result);
  let assemblyFormat = "$tensor `[` $indices `]` attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def LLM_PositionOp : LLM_Op<"position", [Pure]> {
  let summary = "A token's position in its sequence";
  let arguments = (ins I32:$token);
  let results = (outs I32:$result);
  let assemblyFormat = "$token attr-dict";
}

def LLM_OutputTokenOp : LLM_Op<"output_token", [Pure]> {
  let summary = "The index in the step of the token behind a row of `#llm.outputs`";
  let arguments = (ins I32:$output);
  let results = (outs I32:$result);
  let assemblyFormat = "$output attr-dict";
}

def LLM_PairOp : LLM_Op<"pair", [Pure]> {
  let summary = "For an index below 2 * distance: the two partners it is one of, and which";
  let arguments = (ins I32:$index, I64Attr:$distance);
  let results = (outs I32:$low, I32:$high, I1:$isHigh);
  let assemblyFormat = "$index `,` $distance attr-dict";
}

def LLM_FoldOp : LLM_Op<"fold", [Pure]> {
  let summary = "Combines what the body yields for the indices 0 to extent - 1";
  let description = [{
    A fold may not depend on the last index of the region that holds it, nor hold another. So a
    whole row shares one result, which its threads compute together.
  }];
  let arguments = (ins LLM_ReduceKind:$kind, I64Attr:$extent);
  let results = (outs F32:$result);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$kind $extent attr-dict-with-keyword $body";
  let hasRegionVerifier = 1;
}

def LLM_YieldOp : LLM_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a scalar region";
  let arguments = (ins Variadic<F32>:$values);
  let assemblyFormat = "$values attr-dict";
}
