// The plan dialect: buffers, and the launches of each entry point.

include "dialects/llm/Dialect.td"
include "dialects/plan/Enums.td"
include "dialects/tile/Dialect.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::diecast::plan";
  let summary = "What the runtime allocates and launches";
  let description = [{
    Each buffer is a matrix of `rows` rows. Its type leaves that count out, so that one kernel can
    serve several size buckets. Ops that give one name, in any entry, mean one buffer.
  }];
  let dependentDialects = ["::diecast::llm::LLMDialect", "::diecast::tile::TileDialect"];
  let useDefaultAttributePrinterParser = 1;
}

def Plan_TasksAttr : ScheduleAttr<Plan_Dialect, "Tasks", "tasks", [
    ScheduleField<"rows">, ScheduleField<"panels">, ScheduleField<"span">,
    ScheduleField<"prefetch">]> {
  let summary = "The schedule of an x86 matmul or attention";
  let description = [{
    A tile has the sums of `rows` tokens or queries with `panels` panels. A matmul's task takes
    `span` panels, and attention has `span` tasks that share its work list. Weights, and the input
    of several tokens, are prefetched `prefetch` bytes ahead.
  }];
}

def Plan_WorkAttr : AttrDef<Plan_Dialect, "Work"> {
  let mnemonic = "work";
  let summary = "What the cost model expects of a launch on the H100, or of an x86 matmul";
  let description = [{
    `tiles` are the units that SMs take, and `bytes` those that pass between them and the card's
    memory at least once. `nanoseconds` is an estimate.
  }];
  let parameters = (ins "int64_t":$tiles, "int64_t":$bytes, "int64_t":$operations,
                        "int64_t":$nanoseconds, OptionalParameter<"mlir::Attribute">:$schedule);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Plan_WorkListAttr : AttrDef<Plan_Dialect, "WorkList"> {
  let mnemonic = "work_list";
  let summary = "How the runtime is to cut up the work of an attention kernel";
  let description = [{
    A tile is up to `tileQueries` queries of one sequence for one of `kvHeads`, and a token has
    `groupSize` queries for each. A query sees `window` positions, or all if that is 0.

    Keys come in ranges of `rangePages` pages, counted from position 0. A tile may be split between
    ranges into up to `mostSplits` items of at least `leastRanges`, which the `workers` share. The
    split tiles of a step have `partials` rows for their partial results.

    A kernel that `foldsRanges` keeps a partial result for each range, and folds these in order
    whether or not the tile is split, so no split changes a bit. Any other kernel has one partial
    result for each item, and reads an item's first range whole.
  }];
  let parameters = (ins "int64_t":$window, "int64_t":$kvHeads, "int64_t":$groupSize,
                        "int64_t":$tileQueries, "int64_t":$rangePages, "int64_t":$leastRanges,
                        "int64_t":$mostSplits, "int64_t":$workers, "int64_t":$partials,
                        DefaultValuedParameter<"bool", "false">:$foldsRanges);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Plan_ShardAttr : AttrDef<Plan_Dialect, "Shard"> {
  let mnemonic = "shard";
  let summary = "Says of which tensor in the weights file a buffer is one GPU's piece";
  let description = [{
    The tensor is packed into `rows` rows of `columns`, from sources that have `length` rows or
    columns. See `#llm.shard`.
  }];
  let parameters = (ins "bool":$splitsRows, "int64_t":$length, "int64_t":$copies, "int64_t":$rows,
                        "int64_t":$columns);
  let assemblyFormat = "`<` struct(params) `>`";
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;

def Plan_EntryOp : Plan_Op<"entry", [IsolatedFromAbove, NoTerminator, Symbol]> {
  let summary = "Launches that run in order, each allowed to start beside those before it";
  let description = [{
    Entries with the same `sum_order` give a token the same bits.

        plan.entry @step8 <tokens = 8, sequences = 8> {
          %x = plan.scratch rows 8 at 0 : memref<?x64xf32>
          plan.launch @rows_64_0 grid [8, 1, 1](%x) : memref<?x64xf32>
        }
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, LLM_EntryAttr:$step,
                       DefaultValuedAttr<I64Attr, "0">:$sum_order);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name $step attr-dict-with-keyword $body";
}

class Plan_BufferOp<string mnemonic> : Plan_Op<mnemonic, [HasParent<"EntryOp">]> {
  let results = (outs Tile_Buffer:$result);
}

def Plan_WeightOp : Plan_BufferOp<"weight"> {
  let summary = "A tensor of the weights file, packed from checkpoint tensors of `shape`";
  let description = [{
    The rows of two sources, or the rows `pair` apart in one, are interleaved eight at a time.
    In `panels` (x86) or `records` (the H100), each row of the buffer is one panel of the matrix.
    If the sources are stacks of several `experts`, each of those is packed so, in turn.

        %w = plan.weight "gate+up:panels" rows 3 from ["gate", "up"] [96, 128]
            in records of <int4, group = 32> : memref<?x2304xbf16, #tile.constant>
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$rows, StrArrayAttr:$sources,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>:$shape,
                       OptionalAttr<I64Attr>:$pair,
                       DefaultValuedAttr<Plan_Layout, "Layout::Rows">:$layout,
                       OptionalAttr<LLM_QuantizedAttr>:$quantized,
                       OptionalAttr<I64Attr>:$experts, OptionalAttr<Plan_ShardAttr>:$shard);
  let assemblyFormat = [{
    $name `rows` $rows `from` $sources $shape (`pair` $pair^)? (`in` $layout^)?
    (`of` $quantized^)? attr-dict `:` type($result)
  }];
}

def Plan_ConstantOp : Plan_BufferOp<"constant"> {
  let summary = "A small table that the executable holds";
  let arguments = (ins FloatElementsAttr<32>:$value);
  let assemblyFormat = "$value attr-dict `as` type($result)";
}

def Plan_StateOp : Plan_BufferOp<"state"> {
  let summary = "A buffer that outlives the entry. A cache has `rows` rows for each page";
  let description = [{ Caches and page tables with the same `window`, or with none, are one pool. }];
  let arguments = (ins Plan_Role:$role, StrAttr:$name, I64Attr:$rows, LLM_Window:$window);
  let assemblyFormat = "$role $name `rows` $rows (`window` $window^)? attr-dict `:` type($result)";
}

def Plan_WorkListOp : Plan_BufferOp<"work_list"> {
  let summary = "The work items of attention, which the runtime writes for each step";
  let arguments = (ins Plan_WorkListAttr:$shape, I64Attr:$rows);
  let assemblyFormat = "$shape `rows` $rows attr-dict `:` type($result)";
}

def Plan_ScratchOp : Plan_BufferOp<"scratch"> {
  let summary = "A temporary, which memory planning puts at `offset` in the arena";
  let arguments = (ins I64Attr:$rows, OptionalAttr<I64Attr>:$offset);
  let assemblyFormat = "`rows` $rows (`at` $offset^)? attr-dict `:` type($result)";
}

def Plan_TensorMapOp : Plan_Op<"tensor_map", [HasParent<"EntryOp">]> {
  let summary = "A TMA descriptor of the first `columns` columns of a buffer, or of its records' lines";
  let description = [{ A map takes a buffer of f32 as two 16-bit columns for each number. }];
  let arguments = (ins Tile_Buffer:$buffer, I64Attr:$columns);
  let results = (outs Tile_TensorMapType:$result);
  let assemblyFormat =
      "$buffer `columns` $columns attr-dict `:` type($buffer) `to` qualified(type($result))";
  let hasVerifier = 1;
}

def Plan_PeerSlotOp : Plan_Op<"peer_slot", [HasParent<"EntryOp">, SameOperandsAndResultType]> {
  let summary = "This GPU's slot of `rows` rows in the same buffer of the GPU `peer`";
  let description = [{
    Where GPUs cannot reach each other, it is the peer's slot in this GPU's own buffer instead,
    counted from the row `stand_in`. The same kernels then run, and a transfer moves what they store.
  }];
  let arguments = (ins Tile_Buffer:$buffer, I64Attr:$peer, I64Attr:$rows, I64Attr:$stand_in);
  let results = (outs Tile_Buffer:$result);
  let assemblyFormat = [{
    $buffer `of` $peer `rows` $rows `or_from` $stand_in attr-dict `:` type($result)
  }];
}

def Plan_TransferOp : Plan_Op<"transfer", [HasParent<"EntryOp">,
                                           AllTypesMatch<["source", "target"]>]> {
  let summary = "Has the runtime do an `llm.exchange` of slots of `rows` rows, before the next launch";
  let description = [{ One that is `pushed` is needed only where GPUs cannot reach each other. }];
  let arguments = (ins Tile_Buffer:$source, I64Attr:$first_row, Tile_Buffer:$target, I64Attr:$rows,
                       UnitAttr:$all_to_all, UnitAttr:$pushed);
  let assemblyFormat = [{
    (`pushed` $pushed^)? (`all_to_all` $all_to_all^)? $source `from` $first_row `to` $target
    `rows` $rows attr-dict `:` type($target)
  }];
}

def Plan_LaunchOp : Plan_Op<"launch", [HasParent<"EntryOp">,
                                       DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    A launch that is the `input_of` some matrices does nothing. Its arguments are those of an
    `llm.observe`, for the host to read.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<3>]>:$grid,
                       Variadic<AnyTypeOf<[Tile_Buffer, Tile_TensorMapType]>>:$arguments,
                       OptionalAttr<Plan_WorkAttr>:$work, OptionalAttr<StrArrayAttr>:$input_of);
  let assemblyFormat = "$kernel `grid` $grid `(` $arguments `)` attr-dict `:` type($arguments)";
  let hasVerifier = 1;
}
