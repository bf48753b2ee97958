// A token's position is two dependent loads away and its page three, and the state of its
// draw two. So these are loaded once for the tile, and not for each element.

#include "passes/h100/kernels/Epilogue.h"

#include "passes/h100/KernelChoice.h"
#include "passes/h100/kernels/RowProgram.h"
#include "passes/kernel/Draw.h"
#include "passes/kernel/Elements.h"
#include "passes/kernel/Parts.h"

using namespace mlir;

namespace diecast {

TileEpilogue::TileEpilogue(KernelBuilder &b, llm::FusedMatmulOp op, Tokens tokens,
                           Value inputScales)
    : b(b), op(op), tokens(tokens) {
  // The partial sums of a norm are in flight together with the first load of a position.
  KernelBuilder::Values records = loadRecords();
  loadDraws();
  factors = inputFactors(inputScales);
  if (!records.empty())
    loadPlaces(records);
}

KernelBuilder::Values TileEpilogue::loadRecords() {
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
    return {};
  return b.mapToAll(column(), {}, [&](KernelBuilder::Element at) -> KernelBuilder::Values {
    Value token = b.add(tokens.first, at.row);
    return {b.slotOf(token), b.offsetOf(token)};
  });
}

void TileEpilogue::loadPlaces(ValueRange records) {
  places = b.mapToAll(column(), records, [&](KernelBuilder::Element at) {
    Value token = b.add(tokens.first, at.row);
    b.knownToken.index = token;
    b.knownToken.slot = at.inputs[0];
    b.knownToken.offset = at.inputs[1];
    b.knownToken.position = b.positionOf(token);
    KernelBuilder::Values loaded{b.knownToken.position};
    for (Value cache : caches)
      loaded.push_back(b.pageOf(cache, token));
    b.knownToken = KernelBuilder::KnownToken();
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
  auto any = [&](function_ref<Value(ProgramBuilder &, Value)> holds) {
    Value flags = b.map(row, {}, [&](KernelBuilder::Element at) {
      return b.select(holds(b, slotAt(at.column)), b.f32(1), 0);
    });
    return b.greater(b.create<tile::UniformOp>(b.reduce(tile::ReduceKind::Max, flags)), 0);
  };
  isAdjusted = any(needsAdjusting);
  isNoisy = any(needsNoise);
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

void TileEpilogue::run(llm::PartOp part, Value rowTile, Value sums, TileStores *stores) {
  int64_t partners = part.hasPartners() ? 2 : 1;
  int64_t width = tile::Geometry(sums.getType()).columns / partners;
  Span span{part, b.mul(rowTile, width), epilogueCount(part) % width != 0};
  Value output = part.getOutput();
  if (auto side = llm::SideOutputsOp::of(output))
    return storeWithSideOutputs(span, side, sums);
  if (isa_and_present<llm::DrawAttr>(llm::destinationOf(output)) && !part.getPair())
    return draw(span, sums);
  if (!stores || !stores->takes(part)) {
    auto store = [&](Value token, Value index, ValueRange scaled) {
      runEpilogue(b, part, token, index, scaled);
      return KernelBuilder::Values();
    };
    // ptxas computes all of RoPE's angles before the first store, and those of the widest tile
    // would spill. A head whose size is no power of two takes registers for its divisions too.
    int64_t widest = llvm::isPowerOf2_64(part.getPair().value_or(1)) ? 96 : 64;
    int64_t columns = part.getPair() && width > widest ? width / 2 : width;
    // A part of a few rows, such as DeltaNet's gates, needs no code for the rest of its tile.
    auto used = std::min<int64_t>(width, llvm::alignTo(epilogueCount(part), 32));
    columns = std::min(columns, used);
    for (int64_t start = 0; start < used; start += columns)
      mapSums({part, b.add(span.first, start), span.mayOverhang},
              columns == width ? sums : slice(sums, partners * start, partners * columns), store);
    return;
  }
  auto narrowed = [&](Value token, Value index, ValueRange scaled) {
    KernelBuilder::Values elements =
        evaluateEpilogue(b, part, token, featureOf(b, part, index), scaled);
    for (Value &element : elements)
      element = b.convert(element, getElementTypeOrSelf(output));
    return elements;
  };
  stores->store(part, tokens.first, tokens.live, span.first, [&](int64_t start) {
    return mapSums({part, b.add(span.first, start), span.mayOverhang},
                   slice(sums, partners * start, partners * tile::swizzleColumns), narrowed);
  });
}

/// Most draws have no bias, penalty or mask, and many no noise, so a tile skips what none of its
/// own need.
void TileEpilogue::draw(Span span, Value sums) {
  Value output = span.part.getOutput();
  KernelBuilder::Values logits =
      mapSums(span, sums, [&](Value token, Value index, ValueRange scaled) {
        KernelBuilder::Values logit = evaluateEpilogue(b, span.part, token, index, scaled);
        b.store(logit[0], b.buffers.of(output), token, index);
        return logit;
      });
  // One branch for all three, so that their loads are in flight together.
  auto adjust = [&](Value token, Value index, ValueRange logit) {
    return KernelBuilder::Values{adjustLogit(b, token, index, logit[0])};
  };
  logits = b.branch(
      isAdjusted, [&] { return mapElements(span, logits, adjust); }, [&] { return logits; });
  auto enter = [&](Value token, Value index, ValueRange logit) {
    addToArgmax(b, output, token, index, logit[0]);
    return KernelBuilder::Values();
  };
  auto enterAll = [&] {
    if (b.drawsWithoutNoise)
      mapElements(span, logits, enter);
    else
      loopOverElements(span, logits[0], enter);
  };
  b.withAndWithoutNoise(output, [&] { return isNoisy; }, enterAll);
}

/// Unrolled, a long body would outgrow the instruction cache, and ptxas would interleave its copies
/// until they spill. Registers have no index, so each turn selects its slice.
void TileEpilogue::loopOverElements(Span span, Value tile, ElementBody body) {
  constexpr int64_t turnColumns = 32;
  KernelBuilder::Values slices;
  for (int64_t start = 0; start < tile::Geometry(tile.getType()).columns; start += turnColumns)
    slices.push_back(slice(tile, start, turnColumns));
  b.repeat(std::ssize(slices), [&](Value turn) {
    Value chosen = b.map(slices[0].getType(), slices, [&](KernelBuilder::Element at) {
      Value element = at.inputs[0];
      for (int64_t index = 1; index < std::ssize(slices); ++index)
        element = b.select(b.equal(turn, index), at.inputs[index], element);
      return element;
    });
    mapElements({span.part, b.linear(turn, turnColumns, span.first), span.mayOverhang}, chosen,
                body);
  });
}

/// A wide tile goes in slices, so that their terms are summed before the next one's loads. A
/// narrower slice goes first, when the fewest registers are free.
void TileEpilogue::storeWithSideOutputs(Span span, llm::SideOutputsOp side, Value sums) {
  // The bounds of a tile that overhangs take registers too.
  int64_t sliceColumns = (span.mayOverhang ? 2 : 3) * sideOutputSpan;
  int64_t width = tile::Geometry(sums.getType()).columns;
  auto store = [&](Value token, Value index, ValueRange scaled) {
    Value element = runEpilogue(b, span.part, token, index, scaled);
    return KernelBuilder::Values{storeSideElement(b, side, token, index, element)};
  };
  KernelBuilder::Values totals;
  for (int64_t start = 0, columns = 0; start < width; start += columns) {
    columns = (width - start - 1) % sliceColumns + 1;
    Value terms = mapSums({span.part, b.add(span.first, start), span.mayOverhang},
                          slice(sums, start, columns), store)[0];
    for (int64_t offset = 0; offset < columns; offset += sideOutputSpan)
      totals.push_back(b.reduce(tile::ReduceKind::Sum, slice(terms, offset, sideOutputSpan)));
  }
  b.forEach(column(), totals, [&](KernelBuilder::Element at) {
    for (auto [index, total] : llvm::enumerate(at.inputs)) {
      Value row = b.add(b.div(span.first, sideOutputSpan), index);
      b.store(total, b.buffers.of(side.getSums()), row, b.add(tokens.first, at.row),
              b.less(row, llm::shapeOf(side.getSums())[0]));
    }
  });
}

Value TileEpilogue::slice(Value tile, int64_t first, int64_t columns) {
  return b.create<tile::SliceOp>(b.tileType(tokens.count, columns, tokens.layout), tile, first);
}

KernelBuilder::Values TileEpilogue::mapElements(Span span, ValueRange tiles, ElementBody body) {
  KernelBuilder::Domain domain(tiles[0].getType(), tokens.live);
  if (span.mayOverhang)
    domain.columns = b.sub(b.i32(epilogueCount(span.part)), span.first);
  SmallVector<Value> inputs(tiles);
  inputs.append(places);
  inputs.append(draws);
  return b.mapToAll(domain, inputs, [&](KernelBuilder::Element at) {
    Value token = b.add(tokens.first, at.row);
    Value index = b.add(span.first, at.column);
    recall(token, at.inputs.drop_front(tiles.size()));
    KernelBuilder::Values results = body(token, index, at.inputs.take_front(tiles.size()));
    b.knownToken = KernelBuilder::KnownToken();
    return results;
  });
}

KernelBuilder::Values TileEpilogue::mapSums(Span span, Value sums, ElementBody body) {
  SmallVector<Value> tiles{sums};
  if (span.part.hasPartners()) {
    tile::Geometry whole(sums.getType());
    Type half = b.tileType(whole.rows, whole.columns / 2, whole.layout);
    tiles = b.create<tile::DeinterleaveOp>(half, half, sums).getResults();
  }
  if (!factors)
    return mapElements(span, tiles, body);
  tiles.push_back(factors);
  return mapElements(span, tiles, [&](Value token, Value index, ValueRange elements) {
    auto scale = [&](Value sum) { return b.mul(sum, elements.back()); };
    return body(token, index, llvm::map_to_vector(elements.drop_back(), scale));
  });
}

} // namespace diecast
