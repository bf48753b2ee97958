// What recomposition finds among the primitives.

include "dialects/llm/Dialect.td"

class LLM_NormOp<string mnemonic> : LLM_Op<mnemonic, [Pure, SameOperandsAndResultType]> {
  let description = [{
    The gain and the bias are ordinary elementwise work, and stay outside.

        %normed = llm.}] # mnemonic # [{ %x epsilon 1.0e-5 : tensor<?x64xf32>
  }];
  let arguments = (ins LLM_Activation:$input, F32Attr:$epsilon);
  let results = (outs LLM_Activation:$result);
  let assemblyFormat = "$input `epsilon` $epsilon attr-dict `:` type($result)";
}

def LLM_RMSNormOp : LLM_NormOp<"rms_norm"> {
  let summary = "x / sqrt(mean(x * x) + epsilon) over the last axis";
}

def LLM_LayerNormOp : LLM_NormOp<"layer_norm"> {
  let summary = "The RMS norm of x - mean(x)";
}

def LLM_RopeOp : LLM_Op<"rope", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Turns pair i of each head by position * frequencies[i]";
  let description = [{
    With n frequencies, pair i is the elements i and i + n or, if `interleaved`, 2i and 2i + 1.
    Elements from 2n on stay as they are.

        %turned = llm.rope %heads, %frequencies : tensor<?x4x16xf32>, tensor<8xf32>
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$input, 1DTensorOf<[F32]>:$frequencies,
                       UnitAttr:$interleaved);
  let results = (outs 3DTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    $input `,` $frequencies (`interleaved` $interleaved^)? attr-dict
    `:` type($result) `,` type($frequencies)
  }];
  let hasVerifier = 1;
}

def LLM_AppendE4M3Op : LLM_Op<"append_e4m3", [Pure, LLM_KernelOpInterface,
                                             AllTypesMatch<["keys", "values"]>]> {
  let summary = "Rounds a step's keys and values to e4m3, and appends both to one cache";
  let description = [{
    `key` and `value` give the element at (token, head, index). Each token has a scale for its key
    and one for its value, in each head. That is the head's own in `scales`, whose rows are for keys
    and for values, if it takes the largest magnitude to between 1 and 448. Otherwise it is the scale
    that takes it to 448, so nothing saturates.

        %keys, %values = llm.append_e4m3 to 0 : tensor<?x2x16xf8E4M3FN> key {
        ^bb0(%token: i32, %head: i32, %index: i32):
          %key = llm.element %newKeys[%token, %head, %index] : tensor<?x2x16xbf16>
          llm.yield %key
        } value { ... }
  }];
  let arguments = (ins I64Attr:$cache, Optional<2DTensorOf<[F32]>>:$scales);
  let results = (outs 3DTensorOf<[F8E4M3FN]>:$keys, 3DTensorOf<[F8E4M3FN]>:$values);
  let regions = (region SizedRegion<1>:$key, SizedRegion<1>:$value);
  let assemblyFormat = [{
    `to` $cache (`scales` `(` $scales^ `:` type($scales) `)`)? attr-dict `:` type($keys)
    `key` $key `value` $value
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getInputRegionCount() { return 1; }
    mlir::Attribute getDestinationOf(unsigned) {
      return CacheAttr::get(getContext(), getCacheAttr().getInt());
    }
    int64_t getHeadCount() { return getKeys().getType().getDimSize(1); }
    int64_t getHeadSize() { return getKeys().getType().getDimSize(2); }
  }];
}

def LLM_AttentionOp : LLM_Op<"attention", [Pure, LLM_KernelOpInterface,
                                          AllTypesMatch<["keys", "values"]>]> {
  let summary = "Causal attention of [tokens, heads, size] queries over two caches";
  let description = [{
    `query` gives the query element at (token, head, index), so per-head work can move into it.
    `score` takes a dot product to the value that enters the softmax. `sink`, if there is one, takes
    a head to one more score of that softmax, which has no value (an attention sink).

    With a `window`, a kernel neither reads nor looks up a page that lies wholly before the window
    of the step's first token, so the runtime may have given that page away.

    Here 4 query heads share 2 KV heads (GQA), and the scores are scaled by a quarter:

        %mixed = llm.attention %keys, %values : tensor<?x2x16xf32> -> tensor<?x4x16xf32> query {
        ^bb0(%token: i32, %head: i32, %index: i32):
          %query = llm.element %queries[%token, %head, %index] : tensor<?x4x16xf32>
          llm.yield %query
        } score {
        ^bb0(%dot: f32):
          %quarter = arith.constant 0.25 : f32
          %scaled = arith.mulf %dot, %quarter : f32
          llm.yield %scaled
        }
  }];
  let arguments = (ins 3DTensorOf<[F32, BF16, F16, F8E4M3FN]>:$keys,
                       3DTensorOf<[F32, BF16, F16, F8E4M3FN]>:$values, LLM_Window:$window);
  let results = (outs 3DTensorOf<[F32, BF16, F16]>:$result);
  let regions = (region SizedRegion<1>:$query, SizedRegion<1>:$score, MaxSizedRegion<1>:$sink);
  let assemblyFormat = [{
    $keys `,` $values (`window` $window^)? attr-dict `:` type($keys) `->` type($result)
    `query` $query `score` $score (`sink` $sink^)?
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    unsigned getInputRegionCount() { return 1; }
    int64_t getKvHeadCount();
    /// The query heads that share a KV head.
    int64_t getGroupSize();
    bool hasE4M3Cache() { return getKeys().getType().getElementTypeBitWidth() == 8; }
  }];
}

def LLM_SampleOp : LLM_Op<"sample", [SameOperandsAndResultType, MemoryEffects<[MemWrite]>]> {
  let summary = "Draws the next token from the first `tokenCount` logits, and passes them all on";
  let arguments = (ins 2DTensorOf<[F32]>:$logits, I64Attr:$tokenCount);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$logits `among` $tokenCount attr-dict `:` type($result)";
  let hasVerifier = 1;
}
