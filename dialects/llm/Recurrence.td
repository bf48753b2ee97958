// Layers that look back through a state of fixed size. What they keep is in pages, as a KV cache is,
// in a pool with a short window.

include "dialects/llm/Dialect.td"

defvar LLM_Distance = ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<15>]>;

def LLM_DelayOp : LLM_Op<"delay", [Pure, SameOperandsAndResultType]> {
  let summary = "For each token, what a cache has `distance` positions earlier, or 0 before the first";
  let description = [{
    A causal convolution is a sum of these, each times one tap:

        %cache = llm.kv_append %x to 4 : tensor<?x2x16xf32>
        %previous = llm.delay %cache by 1 : tensor<?x2x16xf32>
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$cache, LLM_Distance:$distance);
  let results = (outs 3DTensorOf<[F32]>:$result);
  let assemblyFormat = "$cache `by` $distance attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def LLM_DelayedElementOp : LLM_Op<"delayed_element", [Pure]> {
  let summary = "One element of an `llm.delay`, in a scalar region";
  let arguments = (ins 3DTensorOf<[F32, BF16, F16]>:$cache, I32:$token, I32:$head, I32:$index,
                       LLM_Distance:$distance);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    $cache `[` $token `,` $head `,` $index `]` `by` $distance attr-dict `:` type($cache)
  }];
}

def LLM_DeltaRuleOp : LLM_Op<"delta_rule", [Pure, LLM_KernelOpInterface,
                                           AllTypesMatch<["decays", "strengths"]>]> {
  let summary = "The gated delta rule of DeltaNet: linear attention over a state that is corrected";
  let description = [{
    Each head of the result has a state S of [key size, value size], which starts as zeros. A token
    with the query q, the key k and the value v does this:

        S = exp(decay) S
        S = S + k (strength (v - k S))
        result = q S

    The regions give their element at (token, head, index). Neighbouring heads share one of the
    `key_heads` queries and keys or, if they are `tiled`, heads that lie `key_heads` apart. The op
    keeps its state in the cache of this number.

        %mixed = llm.delta_rule %decays, %strengths keys 2 x 16 to 0
            : tensor<?x4xf32> -> tensor<?x4x32xf32> query { ... } key { ... } value { ... }
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$decays, 2DTensorOf<[F32]>:$strengths,
                       ConfinedAttr<I64Attr, [IntPositive]>:$key_heads,
                       ConfinedAttr<I64Attr, [IntPositive]>:$key_size, I64Attr:$cache, UnitAttr:$tiled);
  let results = (outs 3DTensorOf<[F32, BF16, F16]>:$result);
  let regions = (region SizedRegion<1>:$query, SizedRegion<1>:$key, SizedRegion<1>:$value);
  let assemblyFormat = [{
    $decays `,` $strengths `keys` $key_heads `x` $key_size `to` $cache attr-dict `:` type($decays)
    `->` type($result) `query` $query `key` $key `value` $value
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getInputRegionCount() { return 3; }
    int64_t getHeadCount() { return getType().getDimSize(1); }
    int64_t getKeyWidth() { return getKeySizeAttr().getInt(); }
    int64_t getValueWidth() { return getType().getDimSize(2); }
    /// The heads that share a query and a key.
    int64_t getGroupSize() { return getHeadCount() / getKeyHeadsAttr().getInt(); }
  }];
}
