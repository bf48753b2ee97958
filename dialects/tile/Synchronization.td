// The ops that pipelining introduces, each close to one instruction.

include "dialects/tile/Dialect.td"

class Tile_SignalOp<string mnemonic> : Tile_Op<mnemonic> { let assemblyFormat = "attr-dict"; }

def Tile_ReleaseDependentsOp : Tile_SignalOp<"release_dependents"> {
  let summary = "Lets the next kernel start beside this one";
}

def Tile_AwaitInputsOp : Tile_SignalOp<"await_inputs"> {
  let summary = "Waits until the previous kernel has finished and its stores are visible";
}

def Tile_PublishBarriersOp : Tile_SignalOp<"publish_barriers"> {
  let summary = "All warps of the cluster meet, after which they and TMA see the barriers initialised";
}

def Tile_ProxyFenceOp : Tile_SignalOp<"proxy_fence"> {
  let summary = "Orders the thread's own loads from shared memory before any later copy by TMA";
}

def Tile_PrefetchMapOp : Tile_Op<"prefetch_map"> {
  let summary = "Brings a tensor map into TMA's cache";
  let arguments = (ins Tile_TensorMapType:$map);
  let assemblyFormat = "$map attr-dict `:` qualified(type($map))";
}

def Tile_WarpIndexOp : Tile_Op<"warp_index"> {
  let summary = "The warp's place in its block";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_ElectOp : Tile_Op<"elect"> {
  let summary = "True in one lane of the warp";
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_SetRegistersOp : Tile_Op<"set_registers"> {
  let summary = "Shrinks or grows the register count of each thread in the warpgroup";
  let arguments = (ins I64Attr:$count, UnitAttr:$grow);
  let assemblyFormat = "(`grow` $grow^)? $count attr-dict";
}

def Tile_SlotsOp : Tile_Op<"slots", [Tile_OnChipEffects]> {
  let summary = "Allocates shared tiles";
  let results = (outs Tile_SlotsType:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def Tile_SlotOp : Tile_Op<"slot", [Pure, TypesMatchWith<"the result is one slot", "slots", "result",
                                                        "llvm::cast<SlotsType>($_self).getSlot()">]> {
  let summary = "One of an array of shared tiles";
  let arguments = (ins Tile_SlotsType:$slots, I32:$index);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$slots `[` $index `]` attr-dict `:` qualified(type($slots))";
}

def Tile_BarriersOp : Tile_Op<"barriers"> {
  let summary = "Allocates and initialises barriers whose phases end after `arrivals`";
  let arguments = (ins I64Attr:$count, I64Attr:$arrivals);
  let results = (outs Tile_BarriersType:$result);
  let assemblyFormat = "$count `arrivals` $arrivals attr-dict";
}

def Tile_BarrierWaitOp : Tile_Op<"barrier_wait"> {
  let summary = "Waits for the end of the phase with this parity";
  let arguments = (ins Tile_BarriersType:$barriers, I32:$index, I32:$parity);
  let assemblyFormat = "$barriers `[` $index `]` `parity` $parity attr-dict";
}

def Tile_BarrierExpectOp : Tile_Op<"barrier_expect"> {
  let summary = "The thread arrives, and keeps the phase open until `bytes` have been copied";
  let arguments = (ins Tile_BarriersType:$barriers, I32:$index, I64Attr:$bytes);
  let assemblyFormat = "$barriers `[` $index `]` `bytes` $bytes attr-dict";
}

def Tile_BarrierArriveOp : Tile_Op<"barrier_arrive"> {
  let summary = "The warp arrives once, in each block of the cluster";
  let arguments = (ins Tile_BarriersType:$barriers, I32:$index);
  let assemblyFormat = "$barriers `[` $index `]` attr-dict";
}

def Tile_CopyOp : Tile_Op<"copy"> {
  let summary = "Starts the TMA copies of a `tile.fetch`, which count their bytes on a barrier";
  let arguments = (ins Tile_TensorMapType:$map, Variadic<I32>:$rows, I32:$column,
                       Tile_SharedType:$tile, Tile_BarriersType:$barriers, I32:$index,
                       UnitAttr:$evict_first, DefaultValuedAttr<I64Attr, "0">:$multicast);
  let assemblyFormat = [{
    $map `[` $rows `]` `[` $column `]` `to` $tile `signals` $barriers `[` $index `]` attr-dict `:`
    qualified(type($map)) `to` qualified(type($tile))
  }];
}

def Tile_MmaBeginOp : Tile_Op<"mma_begin", [TypesMatchWith<"the result is the tile, pending",
    "result", "tile", "llvm::cast<PendingType>($_self).getTile()">]> {
  let summary = "Hands an accumulator or an operand to the tensor cores, for a later `tile.mma`";
  let arguments = (ins Tile_Registers:$tile);
  let results = (outs Tile_PendingType:$result);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($result))";
}

def Tile_MmaThrottleOp : Tile_Op<"mma_throttle", [AllTypesMatch<["pending", "result"]>]> {
  let summary = "Waits for every `tile.mma` but the latest, whose accumulator stays pending";
  let arguments = (ins Tile_PendingType:$pending);
  let results = (outs Tile_PendingType:$result);
  let assemblyFormat = "$pending attr-dict `:` qualified(type($pending))";
}
