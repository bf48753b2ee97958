// The tile dialect: its types and attributes.

#ifndef DIECAST_TILE_DIALECT
#define DIECAST_TILE_DIALECT

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::diecast::tile";
  let summary = "One thread block's program over tiles";
  let description = [{
    A register tile is a matrix tensor whose encoding is a `#tile.layout`. A buffer in global memory
    is a `memref<?xCxT>`. Scalars outside `tile.map` are the same in every thread.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

class Tile_Attr<string name, string keyword> : AttrDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

class Tile_Type<string name, string keyword> : TypeDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

def Tile_LayoutAttr : Tile_Attr<"Layout", "layout"> {
  let summary = "Which thread holds which element of a register tile";
  let description = [{
    A thread holds `vector` neighbouring columns. Lanes, then warps, form grids with columns running
    fastest. A larger tile repeats the pattern: along columns after all warps, along rows inside
    each warp. With R repeats of the rows, register (r, c, e) of a thread is the element

        row    = (warpRow * R + r) * laneRows + laneRow
        column = ((c * warpColumns + warpColumn) * laneColumns + laneColumn) * vector + e

    Every thread holds a copy along an axis of size 1, which makes broadcasts free. The accumulator
    of `wgmma` is `<2, lanes [8, 4], warps [4n, 1]>` with R = 2.
  }];
  let parameters = (ins "int64_t":$vector, "int64_t":$laneRows, "int64_t":$laneColumns,
                        "int64_t":$warpRows, "int64_t":$warpColumns);
  let assemblyFormat = [{
    `<` $vector `,` `lanes` ` ` `[` $laneRows `,` $laneColumns `]` `,`
    `warps` ` ` `[` $warpRows `,` $warpColumns `]` `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static LayoutAttr getAccumulator(mlir::MLIRContext *context, int64_t rows) {
      return get(context, 2, 8, 4, rows / 16, 1);
    }
    int64_t getWarps() const { return getWarpRows() * getWarpColumns(); }
    /// The size of the pattern.
    int64_t getRows() const { return getWarpRows() * getLaneRows(); }
    int64_t getColumns() const { return getWarpColumns() * getLaneColumns() * getVector(); }
  }];
}

def Tile_ConstantAttr : Tile_Attr<"Constant", "constant"> {
  let summary = "Memory space of a buffer that no kernel writes";
}

def Tile_SettledAttr : Tile_Attr<"Settled", "settled"> {
  let summary = "Memory space of a buffer that no earlier kernel of the entry writes";
}

def Tile_RecordAttr : Tile_Attr<"Record", "record"> {
  let summary = "What a record of quantized weights holds; see runtime/format/Records.h";
  let parameters = (ins "int64_t":$bits, "int64_t":$group,
                        DefaultValuedParameter<"bool", "false">:$zeroPoints,
                        DefaultValuedParameter<"bool", "false">:$e4m3);
  let assemblyFormat = "`<` struct(params) `>`";
  let extraClassDeclaration = [{
    format::RecordLayout getLayout(int64_t depth = format::recordDepth) const {
      return {{format::ElementType::BF16, getBits(), getGroup(), getZeroPoints(), getE4m3(), true},
              depth};
    }
  }];
}

class Tile_Schedule<string name, string keyword> : Tile_Attr<name # "Schedule", keyword> {
  let assemblyFormat = "`<` struct(params) `>`";
}

def Tile_RowSchedule : Tile_Schedule<"Row", "rows"> {
  let summary = "A block makes `columns` columns of the layout's rows, `step` columns at a time";
  let parameters = (ins "LayoutAttr":$layout, "int64_t":$columns, "int64_t":$step);
}

def Tile_Flag : DefaultValuedParameter<"bool", "false">;

def Tile_GemvSchedule : Tile_Schedule<"Gemv", "gemv"> {
  let summary = "A block takes `rows` weight rows, and keeps `stages` steps in registers";
  let description = [{ Its warps form a grid, and each lane loads 16 bytes of a row at a time. }];
  let parameters = (ins "int64_t":$warpRows, "int64_t":$warpColumns, "int64_t":$rows,
                        "int64_t":$stages, Tile_Flag:$evictFirst);
  let extraClassDeclaration = [{
    LayoutAttr getLayout() const {
      return LayoutAttr::get(getContext(), 8, 1, warpSize, getWarpRows(), getWarpColumns());
    }
  }];
}

def Tile_GemmSchedule : Tile_Schedule<"Gemm", "gemm"> {
  let summary = "A tile is `tokens` tokens by `rows` weight rows";
  let description = [{
    The blocks of a `cluster` take other tokens and share the weights. If `blocks` is not 0, that
    many stay resident and take tile after tile.
  }];
  let parameters = (ins "int64_t":$tokens, "int64_t":$rows, "int64_t":$stages,
                        DefaultValuedParameter<"int64_t", "1">:$cluster,
                        DefaultValuedParameter<"int64_t", "0">:$blocks);
}

def Tile_SwappedSchedule : Tile_Schedule<"Swapped", "swapped"> {
  let summary = "A tile is `rows` weight rows by `tokens` tokens, in one of `splits` depths";
  let description = [{
    The blocks of a `cluster` take other rows and share the input. `blocks` is as for a GEMM.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$tokens, "int64_t":$stepDepth, "int64_t":$stages,
                        "int64_t":$splits, DefaultValuedParameter<"int64_t", "1">:$cluster,
                        DefaultValuedParameter<"int64_t", "0">:$blocks, Tile_Flag:$evictFirst);
}

def Tile_AttentionSchedule : Tile_Schedule<"Attention", "attention"> {
  let summary = "A block takes `queries` by `keys` scores a step; up to `splits` share a tile's keys";
  let parameters = (ins "int64_t":$queries, "int64_t":$keys, "int64_t":$stages, "int64_t":$splits,
                        "int64_t":$leastSteps, Tile_Flag:$staggered);
}

def Tile_SharedType : Tile_Type<"Shared", "shared"> {
  let summary = "A 16-bit tile in shared memory: panels of 64 columns with the 128-byte swizzle";
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "mlir::Type":$elementType);
  let assemblyFormat = "`<` $rows `,` $columns `,` $elementType `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{ int64_t getBytes() const { return getRows() * getColumns() * 2; } }];
}

def Tile_TensorMapType : Tile_Type<"TensorMap", "tensor_map"> {
  let summary = "A TMA descriptor whose box is `rows` by one panel";
  let parameters = (ins "int64_t":$rows, "mlir::Type":$elementType);
  let assemblyFormat = "`<` $rows `,` $elementType `>`";
}

def Tile_PendingType : Tile_Type<"Pending", "pending"> {
  let summary = "Registers that the tensor cores hold: an accumulator, or a 16-bit operand";
  let parameters = (ins "mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $tile `>`";
}

def Tile_SlotsType : Tile_Type<"Slots", "slots"> {
  let summary = "An array of shared tiles";
  let parameters = (ins "int64_t":$count, "SharedType":$slot);
  let assemblyFormat = "`<` $count `,` qualified($slot) `>`";
}

def Tile_BarriersType : Tile_Type<"Barriers", "barriers"> {
  let summary = "An array of mbarriers";
}

def Tile_Registers : Type<CPred<"::diecast::tile::isRegisterTile($_self)">, "register tile",
                          "::mlir::RankedTensorType">;
def Tile_Buffer : MemRefRankOf<[AnyType], [2]>;

def Tile_ReduceKind : I32EnumAttr<"ReduceKind", "how values are combined",
    [I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = "::diecast::tile";
}

#endif
