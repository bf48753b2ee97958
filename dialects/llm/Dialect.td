// The llm dialect: its attributes, and what its groups of ops share.

#ifndef DIECAST_LLM_DIALECT
#define DIECAST_LLM_DIALECT

include "dialects/llm/Interfaces.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def LLM_Dialect : Dialect {
  let name = "llm";
  let cppNamespace = "::diecast::llm";
  let summary = "A decoder model as whole tensors";
  let description = [{
    A model is a function from the ids of one step's tokens to their logits. A dynamic size is the
    number of those tokens or, downstream of `llm.kv_append`, the number of cached positions.
    Elementwise work is upstream `arith` and `math` on tensors of equal shape.

    The function's attribute `llm.cache_type` is the element type in which its caches are stored.
    With `llm.e4m3_caches` they are rounded from that type to e4m3. `llm.cache_scales` may then hold,
    by the number of each cache, an array with the checkpoint's scale for each head.

    A module may also hold a drafter, `@draft`. If its logits are for a part of the vocabulary, its
    attribute `llm.token_ids` has the id of each. A function's second result, if it has one, is
    features, which are kept for each position (`#llm.features`). A drafter's second argument is
    those of its own positions, and it is then given the id that follows each position.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
}

class LLM_Op<string mnemonic, list<Trait> traits = []> : Op<LLM_Dialect, mnemonic, traits>;

class LLM_Attr<string name, string keyword> : AttrDef<LLM_Dialect, name> {
  let mnemonic = keyword;
}

def LLM_ReduceKind : I32EnumAttr<"ReduceKind", "how values are combined",
    [I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = "::diecast::llm";
}

def LLM_EntryAttr : LLM_Attr<"Entry", "entry"> {
  let summary = "Marks a function, under the name `llm.entry`, as a step of these capacities";
  let description = [{
    A step is ragged: up to `tokens` tokens of up to `sequences` sequences, in any proportion. It
    draws a token for some of the sequences or, if it `scores`, returns the logits of every token.

    With `drafts`, a sequence may have up to that many drafted tokens. An entry of the model
    verifies them: it may draw from every token, and accepts drafts while they equal the draws. An
    entry that `proposes` is the drafter's, and its draws become drafts. Its token at a position has
    the id that the sequence has `lag` positions later.
  }];
  let parameters = (ins "int64_t":$tokens, DefaultValuedParameter<"int64_t", "1">:$sequences,
                        DefaultValuedParameter<"bool", "false">:$scores,
                        DefaultValuedParameter<"int64_t", "0">:$drafts,
                        DefaultValuedParameter<"bool", "false">:$proposes,
                        DefaultValuedParameter<"int64_t", "0">:$lag);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    static constexpr llvm::StringLiteral key = "llm.entry";
    bool verifies() const { return getDrafts() > 0 && !getProposes(); }
    /// The most tokens that it draws from.
    int64_t getOutputs() const { return verifies() ? getTokens() : getSequences(); }
  }];
}

def LLM_OutputsAttr : LLM_Attr<"Outputs", "outputs"> {
  let summary = "Encoding of a tensor with a row for each token that the step draws from";
  let description = [{ The size of its first axis is the most that there can be. }];
}

def LLM_RoutedAttr : LLM_Attr<"Routed", "routed"> {
  let summary = "Encoding of a tensor with a row for each of the `choices` routes of each token";
  let parameters = (ins "int64_t":$choices);
  let assemblyFormat = "`<` $choices `>`";
}

def LLM_CacheAttr : LLM_Attr<"Cache", "cache"> {
  let summary = "Destination: the result is appended to a cache, and stands for all of that cache";
  let parameters = (ins "int64_t":$index);
  let assemblyFormat = "`<` $index `>`";
}

def LLM_DrawAttr : LLM_Attr<"Draw", "draw"> {
  let summary = "Destination: the results are logits, and the first `tokenCount` enter the draw";
  let parameters = (ins "int64_t":$tokenCount);
  let assemblyFormat = "`<` $tokenCount `>`";
}

def LLM_FeaturesAttr : LLM_Attr<"Features", "features"> {
  let summary = "Destination: each row is kept in the pages of its sequence, for the drafter";
  let description = [{
    A row of the model goes to its own position. A row of the drafter stands in for the model's at
    the next position, until the model has run there.
  }];
}

def LLM_PeersAttr : LLM_Attr<"Peers", "peers"> {
  let summary = "Destination: the result is stored in the other GPUs, for its one `llm.exchange`";
}

def LLM_ShardAttr : LLM_Attr<"Shard", "shard"> {
  let summary = "Marks a weight as one GPU's piece of a tensor that has `length` along `axis`";
  let description = [{
    The pieces have the size of the weight's type, and `copies` GPUs in a row have the same one. Zeros
    follow the tensor's end. With a size of 64 and 2 copies, ranks 2 and 3 have 64 to 127.
  }];
  let parameters = (ins "int64_t":$axis, "int64_t":$length,
                        DefaultValuedParameter<"int64_t", "1">:$copies);
  let assemblyFormat = "`<` struct(params) `>`";
}

def LLM_QuantType : AttrParameter<"::diecast::format::QuantType", "a name that --quant takes"> {
  let parser = "::diecast::llm::parseQuantType($_parser)";
  let printer = "$_printer << ::diecast::format::nameOf($_self)";
}

def LLM_Offsets : DefaultValuedParameter<"::diecast::format::Offsets",
                                         "::diecast::format::Offsets::None"> {
  let parser = "::diecast::llm::parseOffsets($_parser)";
  let printer = "$_printer << ::diecast::format::offsetsNames[static_cast<size_t>($_self)]";
}

def LLM_QuantizedAttr : LLM_Attr<"Quantized", "quantized"> {
  let summary = "Encoding of a quantized weight, which with the element type is its `WeightFormat`";
  let description = [{
    `group` elements of a row share a scale, or all of them if it is 0:

        tensor<4096x4096xbf16, #llm.quantized<int4, group = 32>>
        tensor<4096x4096xf16, #llm.quantized<int8, group = 0, offsets = zero_points>>
        tensor<4096x4096xbf16, #llm.quantized<int6, group = 16, superblocks = true>>
  }];
  let parameters = (ins LLM_QuantType:$quantType, "int64_t":$group, LLM_Offsets:$offsets,
                        DefaultValuedParameter<"bool", "false">:$superblocks);
  let assemblyFormat = "`<` $quantType `,` struct($group, $offsets, $superblocks) `>`";
  let extraClassDeclaration = [{
    /// Null for a format that is not quantized.
    static QuantizedAttr of(mlir::MLIRContext *context, format::WeightFormat format) {
      return format.isQuantized() ? get(context, format.quantType, format.groupSize, format.offsets,
                                        format.hasSuperblocks)
                                  : QuantizedAttr();
    }
    format::WeightFormat getFormat(format::ElementType type = format::ElementType::BF16) const {
      return {type, getQuantType(), getGroup(), getOffsets(), getSuperblocks()};
    }
  }];
}

def LLM_WeightRole : I32EnumAttr<"WeightRole", "what a matrix is in its model",
    [I32EnumAttrCase<"Embedding", 0, "embedding">, I32EnumAttrCase<"Head", 1, "head">,
     I32EnumAttrCase<"Router", 2, "router">]> {
  let cppNamespace = "::diecast::llm";
}

def LLM_Destination : AnyAttrOf<[LLM_CacheAttr, LLM_DrawAttr, LLM_FeaturesAttr, LLM_PeersAttr]>;

// How many positions a query sees, its own among them. Without one, it sees all up to its own.
def LLM_Window : OptionalAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<0x7FFFFFFF>]>>;

def LLM_Activation : RankedTensorOf<[F32]>;
def LLM_Stored : RankedTensorOf<[F32, BF16, F16]>;

#endif
