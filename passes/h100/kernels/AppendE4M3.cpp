// The kernel that rounds a step's keys and values to e4m3, and appends them to their cache.
//
// A warp takes one head of eight tokens. In a prompt their scales then fill a sector, as the bytes
// of each token do.

#include "passes/h100/kernels/E4M3Rows.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/h100/schedule/Shapes.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

/// A checkpoint's scale comes from calibration, and other text may exceed it. It is taken only
/// where it neither saturates nor leaves most of the row subnormal. A scale that is not positive
/// fails too.
static Value suitsRow(KernelBuilder &b, Value stated, Value magnitude) {
  return b.both(b.less(stated, magnitude), b.less(magnitude, b.mul(stated, E4M3Rows::largestE4M3)));
}

KernelCall emitAppendE4M3(llm::AppendE4M3Op op, Buffers &buffers) {
  using Element = KernelBuilder::Element;
  using format::E4M3Page;
  constexpr int64_t warpTokens = 8;
  int64_t tokens = tokenCapacity(op.getKeys());
  int64_t warps = llvm::divideCeilSigned(std::min(tokens, appendTileTokens), warpTokens);
  auto layout = tile::LayoutAttr::get(op.getContext(), E4M3Page::pieceBytes / 2, warpTokens,
                                      tile::warpSize / warpTokens, warps, 1);
  KernelBuilder b(op, buffers,
                  "append_e4m3_" + Twine(op.getHeadCount()) + "x" + Twine(op.getHeadSize()), warps);
  if (hasTokenPerSequence(op.getKeys()))
    b.prefetchVectors(op);
  Type word = cacheTypeOf(op->getParentOp());
  Buffers::E4M3Cache cache = buffers.e4m3Cache(op, word);
  int64_t words = E4M3Page{op.getHeadSize()}.vectorBytes() / 2;

  Value head = b.blockIndex(1);
  Value firstToken = b.mul(b.blockIndex(0), layout.getRows());
  Value tokensLeft = b.sub(tokenCount(b, op.getKeys()), firstToken);
  RankedTensorType column = b.tileType(layout.getRows(), 1, layout);
  RankedTensorType heads = b.tileType(
      layout.getRows(), static_cast<int64_t>(llvm::alignTo(words, layout.getColumns())), layout);

  // No running kernel writes what these read, so they come before the wait for the matmul.
  Value cacheRows = b.map({column, tokensLeft}, {}, [&](Element at) {
    Value token = b.add(firstToken, at.row);
    Value offset = b.rem(b.positionOf(token), format::pageSize);
    return b.add(b.cacheRow(op.getKeys(), b.pageOf(op.getKeys(), token), head), offset);
  });
  std::array<Value, 2> stated;
  if (op.getScales())
    stated = {b.read(op.getScales(), b.i32(0), head), b.read(op.getScales(), b.i32(1), head)};

  auto indicesOf = [&](Value row) { return SmallVector{b.add(firstToken, row), head}; };
  std::array keysAndValues{
      E4M3Rows(b, op.getKey(), op.getHeadSize(), {heads, tokensLeft}, indicesOf),
      E4M3Rows(b, op.getValue(), op.getHeadSize(), {heads, tokensLeft}, indicesOf)};
  for (int side : {0, 1}) {
    E4M3Rows &rows = keysAndValues[side];
    Value scales = b.map(column, rows.largest(column), [&](Element at) {
      Value own = rows.scaleFor(at.inputs[0]);
      return stated[side] ? b.select(suitsRow(b, stated[side], at.inputs[0]), stated[side], own)
                          : own;
    });
    b.forEach({heads, tokensLeft, b.i32(words)}, {rows.pack(scales, word), cacheRows},
              [&](Element at) {
                b.store(at.inputs[0], cache.pages, at.inputs[1], b.add(at.column, side * words));
              });
    b.forEach({column, tokensLeft}, {scales, cacheRows}, [&](Element at) {
      Value line = b.linear(b.div(at.inputs[1], E4M3Page::lineScales), 2, side);
      b.store(at.inputs[0], cache.scales, line, b.rem(at.inputs[1], E4M3Page::lineScales));
    });
  }
  return b.finish(llvm::divideCeilSigned(tokens, layout.getRows()), op.getHeadCount());
}

} // namespace diecast
