// The ops that kernels are written in. None of them names a barrier, a stage or a warp's role.

include "dialects/tile/Dialect.td"

def Tile_KernelOp : Tile_Op<"kernel", [IsolatedFromAbove, NoTerminator, Symbol]> {
  let summary = "The program of one block";
  let description = [{
    `warps` hold the register tiles. Pipelining may add `producer_warps` after them. Each `cluster`
    blocks along the grid's first axis run together and share operands. So do the `splits` blocks
    along its second, which add up their sums.

    A `crowded` kernel has no registers to spare, so it computes each address where it uses it.
    `residents` blocks must fit in the registers of one SM, since the grid is sized for that many.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, I64Attr:$warps,
                       DefaultValuedAttr<I64Attr, "0">:$producer_warps,
                       DefaultValuedAttr<I64Attr, "1">:$cluster,
                       DefaultValuedAttr<I64Attr, "1">:$splits, UnitAttr:$crowded,
                       DefaultValuedAttr<I64Attr, "1">:$residents);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name `warps` $warps attr-dict-with-keyword $body";
  let hasRegionVerifier = 1;
}

def Tile_BlockIndexOp : Tile_Op<"block_index", [Pure]> {
  let summary = "The block's place along one axis of the grid";
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2>]>:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_MapOp : Tile_Op<"map", [AttrSizedOperandSegments, RecursiveMemoryEffects]> {
  let summary = "Runs a scalar region for each element of a tile";
  let description = [{
    The region takes the row, the column and one element of each input. Elements at or past the
    `rows` or `columns` bound touch no memory and give zeros, except that a vector access which
    starts within bounds is made whole: rows of buffers are padded for that. A map's loads do not
    see its own stores.
  }];
  let arguments = (ins TypeAttrOf<Tile_Registers>:$domain, Optional<I32>:$rows,
                       Optional<I32>:$columns, Variadic<Tile_Registers>:$inputs);
  let results = (outs Variadic<Tile_Registers>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $domain (`rows` $rows^)? (`columns` $columns^)? (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`->` type($results)^)? attr-dict-with-keyword $body
  }];
  let hasRegionVerifier = 1;
}

class Tile_MatchesBuffer<string value> : TypesMatchWith<"the value has the buffer's element type",
    "buffer", value, "llvm::cast<mlir::MemRefType>($_self).getElementType()">;

def Tile_LoadOp : Tile_Op<"load", [Tile_MatchesBuffer<"result">]> {
  let summary = "Reads global memory; 0 if the condition fails";
  let description = [{ `once` keeps the bytes out of L1, and with `evict_first` L2 drops them soon. }];
  let arguments = (ins Arg<Tile_Buffer, "", [MemRead]>:$buffer, I32:$row, I32:$column,
                       Optional<I1>:$condition, UnitAttr:$once, UnitAttr:$evict_first);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    (`once` $once^)? $buffer `[` $row `,` $column `]` (`if` $condition^)? attr-dict `:` type($buffer)
  }];
}

class Tile_WriteOp<string mnemonic, Type valueType>
    : Tile_Op<mnemonic, [Tile_MatchesBuffer<"value">, HasParent<"MapOp">]> {
  let arguments = (ins valueType:$value, Arg<Tile_Buffer, "", [MemWrite]>:$buffer, I32:$row,
                       I32:$column, Optional<I1>:$condition);
  let assemblyFormat = [{
    $value `,` $buffer `[` $row `,` $column `]` (`if` $condition^)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Tile_StoreOp : Tile_WriteOp<"store", AnyType> {
  let summary = "Writes global memory";
}

def Tile_AtomicMaxOp : Tile_WriteOp<"atomic_max", I64> {
  let summary = "An unsigned maximum in global memory, whose result no order of blocks changes";
}

def Tile_IncrementOp : Tile_Op<"increment", [HasParent<"MapOp">]> {
  let summary = "Adds 1 to a counter in global memory, and gives what that was";
  let description = [{ It orders no other access, and runs only if its result is used. }];
  let arguments = (ins Arg<Tile_Buffer, "", [MemRead, MemWrite]>:$counters, I32:$index,
                       I1:$condition);
  let results = (outs I32:$result);
  let assemblyFormat = "$counters `[` $index `]` `if` $condition attr-dict `:` type($counters)";
}

def Tile_SyncOp : Tile_Op<"sync", [Tile_OnChipEffects]> {
  let summary = "The block's warps meet, and then see what the others have stored in global memory";
  let assemblyFormat = "attr-dict";
}

def Tile_PrefetchOp : Tile_Op<"prefetch", [Tile_OnChipEffects]> {
  let summary = "Asks L2 for the first row of a buffer";
  let arguments = (ins Tile_Buffer:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure]> {
  let summary = "Reduces each row, in a fixed order, to a column in any layout";
  let description = [{ A column in another layout may be taller, and then repeats the last row. }];
  let arguments = (ins Tile_ReduceKind:$kind, Tile_Registers:$input);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_UniformOp : Tile_Op<"uniform", [Pure]> {
  let summary = "The one element of a tile, of which every thread has a copy";
  let arguments = (ins Tile_Registers:$input);
  let results = (outs F32:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Tile_DotOp : Tile_Op<"dot", [Pure, AllTypesMatch<["sums", "result"]>]> {
  let summary = "Each thread adds its share of a matrix times a row to its own sum for each row";
  let arguments = (ins Tile_Registers:$matrix, Tile_Registers:$row, Tile_Registers:$sums);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    $matrix `,` $row `,` $sums attr-dict `:` type($matrix) `,` type($row) `,` type($sums)
  }];
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_Op<"mma", [Tile_OnChipEffects]> {
  let summary = "Starts `sums + a * b` on the tensor cores";
  let description = [{
    `a` is [M, K], and `b` is [N, K] or, if `transposed`, [K, N]. No `sums` means zeros. With
    `e4m3`, each 16-bit element of both operands is two numbers of that type. A `depth` that is not 0
    takes only the first so many columns of two shared operands.
  }];
  let arguments = (ins AnyTypeOf<[Tile_SharedType, Tile_Registers, Tile_PendingType]>:$a,
                       Tile_SharedType:$b,
                       Optional<AnyTypeOf<[Tile_Registers, Tile_PendingType]>>:$sums,
                       UnitAttr:$transposed, UnitAttr:$e4m3,
                       DefaultValuedAttr<I64Attr, "0">:$depth);
  let results = (outs Tile_PendingType:$result);
  let assemblyFormat = [{
    $a `,` $b (`transposed` $transposed^)? (`e4m3` $e4m3^)? (`onto` $sums^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_MmaWaitOp : Tile_Op<"mma_wait", [Tile_OnChipEffects, TypesMatchWith<
    "the result is the pending tile", "pending", "result", "llvm::cast<PendingType>($_self).getTile()">]> {
  let summary = "Waits for the tensor cores, after which the accumulator can be read";
  let description = [{ The `later` products that were started after this one go on. }];
  let arguments = (ins Tile_PendingType:$pending, DefaultValuedAttr<I64Attr, "0">:$later);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$pending attr-dict `:` qualified(type($pending))";
}

class Tile_RecordOp<string mnemonic> : Tile_Op<mnemonic, [Tile_OnChipEffects]> {
  let arguments = (ins Tile_SharedType:$records, LLM_QuantizedAttr:$format);
  let assemblyFormat = [{
    $format `from` $records attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    format::RecordLayout getLayout() { return {getFormat().getFormat(), format::recordDepth}; }
  }];
}

def Tile_DequantizeOp : Tile_RecordOp<"dequantize"> {
  let summary = "Each warpgroup takes one record to 64 rows of 16-bit weights, for `tile.mma`";
  let results = (outs Tile_Registers:$result);
}

def Tile_SplitRecordOp : Tile_RecordOp<"split_record"> {
  let summary = "Each warpgroup takes one record's e4m3 weights as they are, and their row's scale";
  let results = (outs Tile_Registers:$words, Tile_Registers:$scales);
}

def Tile_PackE4M3Op : Tile_Op<"pack_e4m3", [Pure]> {
  let summary = "Rounds two numbers to the nearest finite e4m3; the first is the low byte";
  let arguments = (ins F32:$first, F32:$second);
  let results = (outs I16:$result);
  let assemblyFormat = "$first `,` $second attr-dict";
}

def Tile_DeinterleaveOp : Tile_Op<"deinterleave", [Pure, AllTypesMatch<["even", "odd"]>]> {
  let summary = "Deals the repeats of the layout's rows or columns out to two tiles; no data moves";
  let arguments = (ins Tile_Registers:$input);
  let results = (outs Tile_Registers:$even, Tile_Registers:$odd);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($even)";
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [Pure]> {
  let summary = "Whole repeats of the layout's columns, from the column `first` on; no data moves";
  let arguments = (ins Tile_Registers:$input, ConfinedAttr<I64Attr, [IntNonNegative]>:$first);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$input `from` $first attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_TransposeOp : Tile_Op<"transpose", [Tile_OnChipEffects]> {
  let summary = "Transposes an accumulator through shared memory, into the token-major layout";
  let description = [{
    If `paired`, rows that are eight apart are partners. They end up one repeat of the layout's
    columns apart, from where `tile.deinterleave` takes them.
  }];
  let arguments = (ins Tile_Registers:$input, I1:$paired);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$input `paired` $paired attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Tile_ReduceScatterOp : Tile_Op<"reduce_scatter", [Tile_OnChipEffects]> {
  let summary = "Adds the accumulators of the kernel's `splits` in order, and deals the sum out";
  let description = [{
    The sum is transposed as by `tile.transpose`. Each block gets as many of its rows as the result
    has, in the order of the blocks. Only the first `live` rows of the sum are defined.

    The blocks write to each other's shared memory, so this may run once in a kernel. Pipelining
    adds the `barrier` that counts those bytes.
  }];
  let arguments = (ins Tile_Registers:$input, I1:$paired, I32:$live,
                       Optional<Tile_BarriersType>:$barrier);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    $input `paired` $paired `live` $live (`signals` $barrier^)? attr-dict `:` type($input) `to`
    type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ShareOp : Tile_Op<"share", [Tile_OnChipEffects]> {
  let summary = "Puts a tile where the tensor cores can read it, with zeros in any further rows";
  let arguments = (ins Tile_Registers:$input);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_ClearRowsOp : Tile_Op<"clear_rows", [Tile_OnChipEffects]> {
  let summary = "Zeroes the rows of a shared tile from `first` on";
  let arguments = (ins Tile_SharedType:$tile, I32:$first);
  let assemblyFormat = "$tile `from` $first attr-dict `:` qualified(type($tile))";
}

def Tile_StoreTileOp : Tile_Op<"store_tile", [Tile_OnChipEffects]> {
  let summary = "Starts to write 64 columns of an accumulator's layout to a tensor map, by TMA";
  let description = [{
    Each warp that has one of the first `live` rows puts its 16 rows into `staging`, and sends them as
    one box. Before that it waits until TMA has read all that it sent, but for the `later` last boxes.
    The kernel must end in `tile.await_stores`.
  }];
  let arguments = (ins Tile_Registers:$input, Tile_SharedType:$staging,
                       Arg<Tile_TensorMapType, "", [MemWrite]>:$map, I32:$row, I32:$column,
                       I32:$live, DefaultValuedAttr<I64Attr, "0">:$later);
  let assemblyFormat = [{
    $input `through` $staging `to` $map `[` $row `]` `[` $column `]` `live` $live attr-dict `:`
    type($input) `,` qualified(type($staging)) `,` qualified(type($map))
  }];
  let hasVerifier = 1;
}

def Tile_AwaitStoresOp : Tile_Op<"await_stores"> {
  let summary = "Waits until all that the warp has sent by `tile.store_tile` is written";
  let assemblyFormat = "attr-dict";
}

def Tile_LastArrivalOp : Tile_Op<"last_arrival", [Tile_OnChipEffects]> {
  let summary = "True in the last of `expected` blocks to get here, which sees the others' stores";
  let description = [{ The counter starts at zero, and is zero again after the last arrival. }];
  let arguments = (ins Arg<Tile_Buffer, "", [MemRead, MemWrite]>:$counters, I32:$index,
                       I32:$expected);
  let results = (outs I1:$result);
  let assemblyFormat = "$counters `[` $index `]` `of` $expected attr-dict `:` type($counters)";
}

def Tile_MeetPeersOp : Tile_Op<"meet_peers"> {
  let summary = "Waits until every GPU has got here, and then sees what their earlier kernels stored";
  let description = [{
    `flags` has a row for each GPU, and each of `peers` is this GPU's row in the flags of one. The
    block writes `epoch` to those, unless another block has, and waits until its own flags all
    have that. So no block waits for one of its own GPU. After `seconds` it traps.
  }];
  let arguments = (ins I32:$epoch, Tile_Buffer:$flags, Variadic<Tile_Buffer>:$peers,
                       I64Attr:$seconds);
  let assemblyFormat = [{
    $epoch `in` $flags `signals` `(` $peers `)` `within` $seconds attr-dict `:` type($flags) `,`
    type($peers)
  }];
}

def Tile_StreamOp : Tile_Op<"stream", [RecursiveMemoryEffects]> {
  let summary = "A loop over operand tiles that may be fetched up to `stages` iterations ahead";
  let description = [{
    `fetch` takes the iteration and yields its operands: all shared tiles or all register tiles. `body`
    takes the iteration, the operands and the carried tiles, and yields the next carried tiles.

    `staggered` asks that the body's second product run an iteration late, beside the next iteration's work.
    In a `late` stream, an earlier kernel says what to fetch, so no fetch precedes the wait for that.

    This is the loop of a GEMM:

        %sums = tile.stream %iterations stages 4 carrying(%zeros) : (!sums) -> !sums fetch {
        ^bb0(%iteration: i32):
          %k = arith.muli %iteration, %c64 : i32
          %a = tile.fetch %input[%token][%k] settled %false : !map to !shared
          %b = tile.fetch %weights[%row][%k] settled %true : !map to !shared
          tile.yield %a, %b : !shared, !shared
        } body {
        ^bb0(%iteration: i32, %a: !shared, %b: !shared, %before: !sums):
          %pending = tile.mma %a, %b onto %before : (!shared, !shared, !sums) -> !tile.pending<!sums>
          %after = tile.mma_wait %pending : !tile.pending<!sums>
          tile.yield %after : !sums
        }
  }];
  let arguments = (ins I32:$iterations, ConfinedAttr<I64Attr, [IntPositive]>:$stages,
                       Variadic<Tile_Registers>:$initial, UnitAttr:$staggered, UnitAttr:$late);
  let results = (outs Variadic<Tile_Registers>:$results);
  let regions = (region SizedRegion<1>:$fetch, SizedRegion<1>:$body);
  let assemblyFormat = [{
    $iterations `stages` $stages `carrying` `(` $initial `)` attr-dict `:`
    functional-type($initial, $results) `fetch` $fetch `body` $body
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    mlir::OperandRange getFetched() { return getFetch().front().back().getOperands(); }
    mlir::OperandRange getYielded() { return getBody().front().back().getOperands(); }
    mlir::Block::BlockArgListType getOperandArguments() {
      return getBody().getArguments().slice(1, getFetched().size());
    }
    mlir::Block::BlockArgListType getCarriedArguments() {
      return getBody().getArguments().take_back(getNumResults());
    }
  }];
}

def Tile_FetchOp : Tile_Op<"fetch", [HasParent<"StreamOp">, Tile_OnChipEffects]> {
  let summary = "A tile of a tensor map: one box of rows from each of `rows`, from `column` on";
  let description = [{
    `settled` says that no earlier kernel of the entry writes these rows, and `evict_first` that L2
    need not keep them. If `multicast` is not 0, one block of the cluster for each box fetches this
    tile in this iteration, so each copies one box for all. Their ranks are `multicast` apart.
  }];
  let arguments = (ins Arg<Tile_TensorMapType, "", [MemRead]>:$map, Variadic<I32>:$rows,
                       I32:$column, I1:$settled, UnitAttr:$evict_first,
                       DefaultValuedAttr<I64Attr, "0">:$multicast);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = [{
    $map `[` $rows `]` `[` $column `]` `settled` $settled attr-dict `:` qualified(type($map)) `to`
    qualified(type($result))
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getCopiedBytes() {
      return getMap().getType().getRows() * std::ssize(getRows()) * getType().getColumns() * 2;
    }
  }];
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region of a map or a stream";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}
