// The op that reads a page of an e4m3 KV cache.

include "dialects/tile/Dialect.td"

def Tile_UnpackPageOp : Tile_Op<"unpack_page", [Tile_OnChipEffects]> {
  let summary = "Takes a page's values, times their scales, to 16 bits, and reads its keys' scales";
  let description = [{
    `page` and `scales` are laid out as `format::E4M3Page` says for this head size. The values from
    row `written` on become zeros, whatever the page holds there. `values` is ready for `tile.mma`,
    and `page` and `scales` for TMA to refill.
  }];
  let arguments = (ins Tile_SharedType:$page, Tile_SharedType:$scales, I32:$written,
                       I64Attr:$head_size);
  let results = (outs Tile_SharedType:$values, Tile_Registers:$key_scales);
  let assemblyFormat = [{
    $page `,` $scales `written` $written `head` $head_size attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    format::E4M3Page getLayout() { return {getHeadSizeAttr().getInt()}; }
  }];
}
