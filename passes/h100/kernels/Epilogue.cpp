// A token's position is two dependent loads away and its page three, so both are loaded once for
// the tile and not for each element.

#include "passes/h100/kernels/Epilogue.h"

#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/kernel/Parts.h"

using namespace mlir;

namespace diecast {

TileEpilogue::TileEpilogue(KernelBuilder &b, llm::FusedMatmulOp op, Tokens tokens,
                           Value inputScales)
    : b(b), op(op), tokens(tokens) {
  loadPlaces();
  factors = inputFactors(inputScales);
}

void TileEpilogue::loadPlaces() {
  SmallVector<Value> caches;
  for (Value result : op.getResults()) {
    if (!isa_and_present<llm::CacheAttr>(llm::destinationOf(result)) ||
        llvm::is_contained(pageTables, b.buffers.pageTables(result)))
      continue;
    caches.push_back(result);
    pageTables.push_back(b.buffers.pageTables(result));
  }
  bool readsPosition =
      op.getParts().walk([](llm::PositionOp) { return WalkResult::interrupt(); }).wasInterrupted();
  if (caches.empty() && !readsPosition)
    return;
  places = b.mapToAll(column(), {}, [&](KernelBuilder::Element at) {
    Value token = b.add(tokens.first, at.row);
    KernelBuilder::Values loaded{b.positionOf(token)};
    for (Value cache : caches)
      loaded.push_back(b.pageOf(cache, token));
    return loaded;
  });
}

Value TileEpilogue::inputFactors(Value inputScales) {
  auto tokenAt = [&](Value row) { return b.add(tokens.first, row); };
  if (inputScales)
    return b.map(column(), {}, [&](KernelBuilder::Element at) {
      return b.load(inputScales, 0, tokenAt(at.row));
    });
  Value factor = gemmInputOf(op).factor;
  if (!factor)
    return {};
  // All the partial sums of a model of up to 4096 features are in flight together.
  int64_t longest = 1;
  for (auto fold : op.getInput().getOps<llm::FoldOp>())
    longest = std::max(longest, fold.getExtentAttr().getInt());
  int64_t width = llvm::alignTo(std::min<int64_t>(longest, 128), tokens.layout.getColumns());
  RowProgram input(b, op.getInput(), {b.tileType(tokens.count, width, tokens.layout), tokens.live},
                   [&](Value row) { return SmallVector{tokenAt(row)}; });
  return b.map(column(), input.inputs(),
               [&](KernelBuilder::Element at) { return input.ofRow(at, factor); });
}

void TileEpilogue::run(llm::PartOp part, Value rowTile, Value sums) {
  tile::Geometry whole(sums.getType());
  SmallVector<Value> inputs{sums};
  if (part.hasPartners()) {
    Type half = b.tileType(whole.rows, whole.columns / 2, whole.layout);
    inputs = b.create<tile::DeinterleaveOp>(half, half, sums).getResults();
  }
  size_t sumCount = inputs.size();
  int64_t width = whole.columns / std::ssize(inputs);
  Value first = b.mul(rowTile, width);
  KernelBuilder::Domain domain(inputs[0].getType(), tokens.live);
  if (epilogueCount(part) % width != 0)
    domain.columns = b.sub(b.i32(epilogueCount(part)), first);
  inputs.append(places);
  if (factors)
    inputs.push_back(factors);

  auto side = llm::SideOutputsOp::of(part.getOutput());
  KernelBuilder::Values terms = b.mapToAll(domain, inputs, [&](KernelBuilder::Element at) {
    Value token = b.add(tokens.first, at.row);
    Value index = b.add(first, at.column);
    b.knownToken.index = token;
    b.knownToken.position = places.empty() ? Value() : at.inputs[sumCount];
    for (auto [number, table] : llvm::enumerate(pageTables))
      b.knownToken.pages[table] = at.inputs[sumCount + 1 + number];
    auto scaled = llvm::map_to_vector(at.inputs.take_front(sumCount), [&](Value sum) {
      return factors ? b.mul(sum, at.inputs.back()) : sum;
    });
    Value element = runEpilogue(b, part, token, index, scaled);
    b.knownToken = KernelBuilder::KnownToken();
    return side ? KernelBuilder::Values{storeSideElement(b, side, token, index, element)}
                : KernelBuilder::Values();
  });
  if (side)
    storeSums(side, first, terms.front());
}

void TileEpilogue::storeSums(llm::SideOutputsOp side, Value firstFeature, Value terms) {
  int64_t span = side.getSpanAttr().getInt();
  tile::Geometry whole(terms.getType());
  KernelBuilder::Values sums;
  for (int64_t first = 0; first < whole.columns; first += span)
    sums.push_back(b.reduce(
        tile::ReduceKind::Sum,
        b.create<tile::SliceOp>(b.tileType(whole.rows, span, whole.layout), terms, first)));
  b.forEach(column(), sums, [&](KernelBuilder::Element at) {
    for (auto [index, sum] : llvm::enumerate(at.inputs)) {
      Value row = b.add(b.div(firstFeature, span), index);
      b.store(sum, b.buffers.of(side.getSums()), row, b.add(tokens.first, at.row),
              b.less(row, llm::shapeOf(side.getSums())[0]));
    }
  });
}

} // namespace diecast
