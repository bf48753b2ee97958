// What importers emit.

include "dialects/llm/Dialect.td"

def LLM_WeightOp : LLM_Op<"weight", [Pure]> {
  let summary = "A tensor of the checkpoint, by name";
  let description = [{
    The element type is the one to store it in, not the checkpoint's own. The importer gives a
    matrix outside the layers its role. A table that is tied to the head has the role `head`. A
    weight of three axes is a stack of matrices, one for each expert.

        %table = llm.weight "embed_tokens.weight" as embedding : tensor<32000x4096xbf16>
        %gain = llm.weight "norm.weight" : tensor<4096xf32>
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<LLM_WeightRole>:$role,
                       OptionalAttr<LLM_ShardAttr>:$shard);
  let results = (outs StaticShapeTensorOf<[F32, BF16, F16]>:$result);
  let builders = [OpBuilder<(ins "mlir::Type":$type, "llvm::StringRef":$name), [{
    build($_builder, $_state, type, name, WeightRoleAttr(), ShardAttr());
  }]>];
  let assemblyFormat = "$name (`as` $role^)? (`shard` $shard^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def LLM_SplatOp : LLM_Op<"splat", [Pure]> {
  let summary = "One number in every element";
  let arguments = (ins F32Attr:$value);
  let results = (outs LLM_Activation:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def LLM_PositionsOp : LLM_Op<"positions", [Pure]> {
  let summary = "Each token's position in its sequence";
  let results = (outs 1DTensorOf<[F32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def LLM_GatherOp : LLM_Op<"gather", [Pure]> {
  let summary = "The rows of a table that the ids name";
  let arguments = (ins 2DTensorOf<[F32, BF16, F16]>:$table, 1DTensorOf<[I32]>:$ids);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$table `,` $ids attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def LLM_GatherColumnsOp : LLM_Op<"gather_columns", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Column k of the result is column `order[k]` of the input";
  let description = [{
    This is how an input meets a matrix that is stored in activation order (GPTQ's `desc_act`):

        %order = llm.weight "o_proj.column_order" : tensor<64xf32>
        %sorted = llm.gather_columns %x, %order : tensor<?x64xf32>, tensor<64xf32>

    The order is of whole numbers in f32, as every vector in a weights file is. One that names no
    column stands for the nearest, so no file can make a kernel read outside the row.
  }];
  let arguments = (ins 2DTensorOf<[F32]>:$input, 1DTensorOf<[F32]>:$order);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$input `,` $order attr-dict `:` type($result) `,` type($order)";
  let hasVerifier = 1;
}

def LLM_MatmulOp : LLM_Op<"matmul", [Pure]> {
  let summary = "[..., M, K] times [..., N, K] gives [..., M, N]";
  let description = [{
    Both operands contract over their last axis; there is no other spelling.

        %y = llm.matmul %x, %w : (tensor<?x64xf32>, tensor<96x64xbf16>) -> tensor<?x96xf32>
  }];
  let arguments = (ins LLM_Activation:$lhs, LLM_Stored:$rhs);
  let results = (outs LLM_Activation:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

class LLM_UnaryOp<string mnemonic, string details = ""> : LLM_Op<mnemonic, [Pure]> {
  let results = (outs LLM_Activation:$result);
  let assemblyFormat = "$input " # details # " attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def LLM_ReduceOp : LLM_UnaryOp<"reduce", "`by` $kind"> {
  let summary = "Reduces the last axis to size 1";
  let arguments = (ins LLM_Activation:$input, LLM_ReduceKind:$kind);
}

def LLM_ReshapeOp : LLM_UnaryOp<"reshape"> {
  let summary = "The same elements in the same order; a dynamic axis stays first";
  let arguments = (ins LLM_Stored:$input);
  let results = (outs LLM_Stored:$result);
  let hasFolder = 1;
}

def LLM_TransposeOp : LLM_UnaryOp<"transpose", "$permutation"> {
  let summary = "Axis i of the result is axis permutation[i] of the input";
  let arguments = (ins LLM_Activation:$input, DenseI64ArrayAttr:$permutation);
  let hasFolder = 1;
}

def LLM_BroadcastOp : LLM_UnaryOp<"broadcast"> {
  let summary = "Adds leading axes and stretches axes of size 1, as NumPy does";
  let arguments = (ins LLM_Activation:$input);
  let hasFolder = 1;
}

def LLM_SliceOp : LLM_UnaryOp<"slice", "`from` $offset"> {
  let summary = "A range of the last axis";
  let arguments = (ins LLM_Activation:$input, I64Attr:$offset);
}

def LLM_RepeatOp : LLM_UnaryOp<"repeat"> {
  let summary = "Repeats each entry of the first axis in place: a b becomes a a b b";
  let arguments = (ins LLM_Activation:$input);
  let hasFolder = 1;
}

def LLM_ConcatOp : LLM_Op<"concat", [Pure]> {
  let summary = "Joins two tensors along the last axis";
  let arguments = (ins LLM_Activation:$lhs, LLM_Activation:$rhs);
  let results = (outs LLM_Activation:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def LLM_MaskOp : LLM_Op<"mask", [Pure, SameOperandsAndResultType]> {
  let summary = "In [heads, tokens, cached] scores, puts -inf where the query does not see the key";
  let arguments = (ins 3DTensorOf<[F32]>:$input, LLM_Window:$window);
  let results = (outs 3DTensorOf<[F32]>:$result);
  let assemblyFormat = "$input (`window` $window^)? attr-dict `:` type($result)";
}

def LLM_KVAppendOp : LLM_Op<"kv_append", [Pure, SameOperandsAndResultType]> {
  let summary = "Appends [tokens, heads, size] to a cache and gives all [cached, heads, size]";
  let description = [{
    A function appends to each cache once, so the op is a value like any other and has no effect
    to order.

        %keys = llm.kv_append %new to 0 : tensor<?x8x128xf32>
  }];
  let arguments = (ins 3DTensorOf<[F32]>:$input, I64Attr:$cache);
  let results = (outs 3DTensorOf<[F32]>:$result);
  let assemblyFormat = "$input `to` $cache attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def LLM_SelectOutputsOp : LLM_UnaryOp<"select_outputs"> {
  let summary = "Keeps the tokens that the step draws from";
  let arguments = (ins LLM_Activation:$input);
}
