// Keys go from TMA straight to the tensor cores, so no instruction touches their bytes. Both
// operands of an e4m3 wgmma are e4m3, so a query is the sum of two: its leading four bits, and the
// rest. That is as exact as a bf16, and two such products take as long as one in 16 bits.
//
// Values are widened, because an e4m3 wgmma cannot transpose them, and keeps too few bits of a long
// sum. The warps do that while the tensor cores take the keys.

#include "passes/h100/kernels/E4M3Operands.h"

#include "passes/h100/kernels/E4M3Rows.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

E4M3Operands::E4M3Operands(KernelBuilder &b, llm::AttentionOp op, RankedTensorType scores,
                           int64_t mostQueries, Value queryCount,
                           const RowProgram::LeadingIndices &queryAt)
    : b(b), append(op.getKeys().getDefiningOp<llm::AppendE4M3Op>()),
      word(cacheTypeOf(op->getParentOp())), scores(scores),
      depth(static_cast<int64_t>(llvm::alignTo(append.getHeadSize(), 32)) / 2) {
  // A token that decodes has few queries, and may have so few pages that rounding a whole tile
  // would take as long as they do.
  int64_t fewRows = scores.getDimSize(0) / 4;
  auto shareFew = [&] { return shareQueries(op.getQuery(), fewRows, queryCount, queryAt); };
  auto shareAll = [&] {
    return shareQueries(op.getQuery(), scores.getDimSize(0), queryCount, queryAt);
  };
  SmallVector<Value> shared;
  if (mostQueries <= fewRows)
    shared = shareFew();
  else if (op.getGroupSize() > fewRows)
    shared = shareAll();
  else
    shared = b.branch(b.greater(queryCount, fewRows), shareAll, shareFew);
  std::tie(scales, low, high) = std::tie(shared[0], shared[1], shared[2]);
}

SmallVector<Value> E4M3Operands::shareQueries(Region &query, int64_t rows, Value queryCount,
                                              const RowProgram::LeadingIndices &queryAt) {
  tile::Geometry sums(scores);
  auto wide = tile::LayoutAttr::get(b.getContext(), 8, 4, 8, sums.layout.getWarps(), 1);
  auto columns = static_cast<int64_t>(llvm::alignTo(depth, tile::swizzleColumns));
  E4M3Rows queries(b, query, append.getHeadSize(), {b.tileType(rows, columns, wide), queryCount},
                   queryAt);
  auto scalesOf = [&](Value largest) {
    return b.map(largest.getType(), largest,
                 [&](KernelBuilder::Element at) { return queries.scaleFor(at.inputs[0]); });
  };
  Value wideScales = scalesOf(queries.largest(b.tileType(rows, 1, wide)));

  auto leadingBits = [&](Value number) {
    constexpr int64_t signExponentAndThreeBits = 0xFFF00000;
    return b.bitcast(b.keepBits(b.bitcast(number, b.getI32Type()), signExponentAndThreeBits),
                     b.getF32Type());
  };
  auto rest = [&](Value number) { return b.sub(number, leadingBits(number)); };
  auto shared = tile::SharedType::get(b.getContext(), sums.rows, columns, word);
  return {scalesOf(queries.largest(scores.clone({sums.rows, 1}))),
          b.create<tile::ShareOp>(shared, queries.pack(wideScales, word, rest)),
          b.create<tile::ShareOp>(shared, queries.pack(wideScales, word, leadingBits))};
}

SmallVector<Value> E4M3Operands::fetch(Value page, Value head, Value settled) {
  using format::E4M3Page;
  Buffers::E4M3Cache cache = b.buffers.e4m3Cache(append, word);
  int64_t rowWords = E4M3Page{append.getHeadSize()}.vectorBytes();
  Value index = b.linear(page, append.getHeadCount(), head);
  auto fetchBox = [&](Value buffer, int64_t rows, int64_t columns) {
    Value map = b.parameter(b.buffers.tensorMap(buffer, columns, rows, word));
    Value firstRow = b.mul(index, rows);
    return b.fetch(map, firstRow, b.i32(0),
                   static_cast<int64_t>(llvm::alignTo(columns, tile::swizzleColumns)), {settled});
  };
  return {fetchBox(cache.pages, format::pageSize, rowWords),
          fetchBox(cache.scales, E4M3Page::scaleLines, tile::swizzleColumns)};
}

E4M3Operands::Unpacked E4M3Operands::unpack(ValueRange fetched, Value written) {
  // The small terms come first, since each product is cut to the precision of the sum so far.
  Value pending;
  for (Value term : {low, high})
    pending =
        b.create<tile::MmaOp>(tile::PendingType::get(b.getContext(), scores), term, fetched[0],
                              pending, /*transposed=*/false, /*e4m3=*/true, depth);
  auto page =
      b.create<tile::UnpackPageOp>(fetched[0].getType(), scores.clone({1, scores.getDimSize(1)}),
                                   fetched[0], fetched[1], written, append.getHeadSize());
  Value sums = b.create<tile::MmaWaitOp>(scores, pending);
  Value products = b.map(scores, {sums, page.getKeyScales()}, [&](KernelBuilder::Element at) {
    return b.mul(at.inputs[0], at.inputs[1]);
  });
  return {products, page.getValues()};
}

} // namespace diecast
