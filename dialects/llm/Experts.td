// Mixtures of experts. A route is one of a token's choices of an expert, and the experts work on
// tensors that have a row for each route.

include "dialects/llm/Dialect.td"

def LLM_RouteOp : LLM_Op<"route", [Pure, LLM_KernelOpInterface,
                                  DeclareOpInterfaceMethods<InferTypeOpInterface>]> {
  let summary = "Chooses the best experts of each token (top-k), and sorts the routes by expert";
  let description = [{
    Of equal scores, the first wins. A token's `shares` are the softmax of its scores, at the experts
    that it has chosen, the best first. If `renormalized`, the softmax is over those experts alone.

    | Result | Has |
    |---|---|
    | `places` | the row of each choice of each token |
    | `tokens`, `experts` | the token and the expert of each row |
    | `groups` | an expert, its first row and its number of rows. Experts without a row come last |

    The order of an expert's own rows is left open, so nothing may depend on it.

        %routes:5 = llm.route %scores choices 2 renormalized : tensor<?x8xf32>
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$scores,
                       ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<16>]>:$choices,
                       UnitAttr:$renormalized);
  let results = (outs 2DTensorOf<[F32]>:$shares, 2DTensorOf<[I32]>:$places,
                      1DTensorOf<[I32]>:$tokens, 1DTensorOf<[I32]>:$experts,
                      2DTensorOf<[I32]>:$groups);
  let assemblyFormat = [{
    $scores `choices` $choices (`renormalized` $renormalized^)? attr-dict `:` type($scores)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The columns of `groups`.
    enum GroupField : uint8_t { Expert, FirstRow, RowCount, GroupFields };

    int64_t getExpertCount() { return getScores().getType().getDimSize(1); }
    int64_t getChoiceCount() { return getChoicesAttr().getInt(); }
  }];
}

def LLM_GroupedMatmulOp : LLM_Op<"grouped_matmul", [Pure]> {
  let summary = "Multiplies each route's row by the matrix of its expert";
  let description = [{
    The weight is a stack of [experts, N, K]. `llm.gather` brings the tokens' rows to their routes:

        %rows = llm.gather %x, %routes#2
            : (tensor<?x64xf32>, tensor<?xi32, #llm.routed<2>>) -> tensor<?x64xf32, #llm.routed<2>>
        %y = llm.grouped_matmul %rows, %stack, %routes#4
            : (tensor<?x64xf32, #llm.routed<2>>, tensor<8x96x64xbf16>, tensor<8x3xi32>)
            -> tensor<?x96xf32, #llm.routed<2>>
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$lhs, 3DTensorOf<[F32, BF16, F16]>:$rhs,
                       2DTensorOf<[I32]>:$groups);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def LLM_CombineOp : LLM_Op<"combine", [Pure]> {
  let summary = "Adds the rows of each token's routes, times their shares, in the order of choice";
  let arguments = (ins 2DTensorOf<[F32]>:$input, 2DTensorOf<[F32]>:$shares,
                       2DTensorOf<[I32]>:$places);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}
