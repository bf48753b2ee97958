// A token's position is two dependent loads away and its page three, and the state of its
// draw two. So these are loaded once for the tile, and not for each element.

#include "passes/h100/kernels/Epilogue.h"

#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/kernel/Draw.h"
#include "passes/kernel/Parts.h"

using namespace mlir;

namespace diecast {

TileEpilogue::TileEpilogue(KernelBuilder &b, llm::FusedMatmulOp op, Tokens tokens,
                           Value inputScales)
    : b(b), op(op), tokens(tokens) {
  loadPlaces();
  loadDraws();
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

void TileEpilogue::loadDraws() {
  auto isDrawn = [](Value result) {
    return isa_and_present<llm::DrawAttr>(llm::destinationOf(result));
  };
  if (llvm::none_of(op.getResults(), isDrawn))
    return;
  auto slotAt = [&](Value index) { return b.outputSlot(b.add(tokens.first, index)); };
  draws = b.mapToAll(column(), {}, [&](KernelBuilder::Element at) {
    KernelBuilder::Values loaded{slotAt(at.row)};
    for (StateField field : drawStateFields)
      loaded.push_back(b.state(field, loaded.front()));
    return loaded;
  });
  // Each warp looks at all the tokens, so that all take the same branch without a barrier.
  auto lanes =
      tile::LayoutAttr::get(b.getContext(), 1, 1, tile::warpSize, tokens.layout.getWarps(), 1);
  KernelBuilder::Domain row(b.tileType(1, llvm::alignTo(tokens.count, tile::warpSize), lanes), {},
                            b.min(tokens.live, tokens.count));
  Value flags = b.map(row, {}, [&](KernelBuilder::Element at) {
    return b.select(needsNoise(b, slotAt(at.column)), b.f32(1), 0);
  });
  isNoisy = b.greater(b.create<tile::UniformOp>(b.reduce(tile::ReduceKind::Max, flags)), 0);
}

void TileEpilogue::recall(Value token, ValueRange elements) {
  b.knownToken.index = token;
  auto take = [next = elements.begin()]() mutable { return *next++; };
  if (!places.empty())
    b.knownToken.position = take();
  for (Value table : pageTables)
    b.knownToken.pages[table] = take();
  if (draws.empty())
    return;
  b.knownToken.slot = take();
  for (StateField field : drawStateFields)
    b.knownToken.state[static_cast<int>(field)] = take();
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
  int64_t width = whole.columns / (part.hasPartners() ? 2 : 1);
  Value first = b.mul(rowTile, width);
  bool mayOverhang = epilogueCount(part) % width != 0;
  auto side = llm::SideOutputsOp::of(part.getOutput());
  if (!side)
    return b.withAndWithoutNoise(
        part.getOutput(), [&] { return isNoisy; },
        [&] { storeElements(part, first, sums, mayOverhang); });

  // A wide tile goes in slices, so that their terms are summed before the next one's loads. A
  // narrower slice goes first, when the fewest registers are free.
  constexpr int64_t sliceColumns = 3 * sideOutputSpan;
  KernelBuilder::Values totals;
  for (int64_t start = 0, columns = 0; start < whole.columns; start += columns) {
    columns = (whole.columns - start - 1) % sliceColumns + 1;
    Value terms =
        storeElements(part, b.add(first, start), slice(sums, start, columns), mayOverhang);
    for (int64_t span = 0; span < columns; span += sideOutputSpan)
      totals.push_back(b.reduce(tile::ReduceKind::Sum, slice(terms, span, sideOutputSpan)));
  }
  b.forEach(column(), totals, [&](KernelBuilder::Element at) {
    for (auto [index, total] : llvm::enumerate(at.inputs)) {
      Value row = b.add(b.div(first, sideOutputSpan), index);
      b.store(total, b.buffers.of(side.getSums()), row, b.add(tokens.first, at.row),
              b.less(row, llm::shapeOf(side.getSums())[0]));
    }
  });
}

Value TileEpilogue::slice(Value tile, int64_t first, int64_t columns) {
  return b.create<tile::SliceOp>(b.tileType(tokens.count, columns, tokens.layout), tile, first);
}

Value TileEpilogue::storeElements(llm::PartOp part, Value first, Value sums, bool mayOverhang) {
  tile::Geometry whole(sums.getType());
  SmallVector<Value> inputs{sums};
  if (part.hasPartners()) {
    Type half = b.tileType(whole.rows, whole.columns / 2, whole.layout);
    inputs = b.create<tile::DeinterleaveOp>(half, half, sums).getResults();
  }
  size_t sumCount = inputs.size();
  KernelBuilder::Domain domain(inputs[0].getType(), tokens.live);
  if (mayOverhang)
    domain.columns = b.sub(b.i32(epilogueCount(part)), first);
  inputs.append(places);
  inputs.append(draws);
  if (factors)
    inputs.push_back(factors);

  auto side = llm::SideOutputsOp::of(part.getOutput());
  KernelBuilder::Values terms = b.mapToAll(domain, inputs, [&](KernelBuilder::Element at) {
    Value token = b.add(tokens.first, at.row);
    Value index = b.add(first, at.column);
    recall(token, at.inputs.drop_front(sumCount));
    auto scaled = llvm::map_to_vector(at.inputs.take_front(sumCount), [&](Value sum) {
      return factors ? b.mul(sum, at.inputs.back()) : sum;
    });
    Value element = runEpilogue(b, part, token, index, scaled);
    b.knownToken = KernelBuilder::KnownToken();
    return side ? KernelBuilder::Values{storeSideElement(b, side, token, index, element)}
                : KernelBuilder::Values();
  });
  return side ? terms.front() : Value();
}

} // namespace diecast
