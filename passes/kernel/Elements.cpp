// Brings the scalar regions of llm ops into a kernel, and stores what they yield.

#include "passes/kernel/Elements.h"

#include "passes/kernel/Draw.h"
#include "passes/support/Tensors.h"
#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

/// The row and column of an element in its tensor's buffer.
SmallVector<Value> place(ProgramBuilder &b, Value tensor, ValueRange indices) {
  ArrayRef<int64_t> shape = llm::shapeOf(tensor);
  if (shape.size() >= 2)
    return reshapeIndices(b, indices, shape, {shape[0], llm::featureCount(tensor)});
  Value zero = b.i32(0);
  if (shape.empty())
    return {zero, zero};
  return ShapedType::isDynamic(shape[0]) ? SmallVector{indices[0], zero}
                                         : SmallVector{zero, indices[0]};
}

void appendToCache(ProgramBuilder &b, Value cache, ValueRange indices, Value value) {
  Value token = indices[0];
  Value page = b.pageOf(cache, token);
  Value offset = b.rem(b.positionOf(token), format::pageSize);
  if (Buffers::isDelayed(cache))
    return b.store(value, b.buffers.of(cache), b.linear(page, format::pageSize, offset),
                   place(b, cache, indices)[1]);
  b.writeCache(cache, {page, indices[1], offset, indices[2], token}, value);
}

/// Where there is no such position, the sequence's first one is read and dropped.
Value readDelayed(ProgramBuilder &b, llm::DelayedElementOp read, ValueRange indices) {
  Value cache = read.getCache();
  Value wanted = b.sub(b.positionOf(indices[0]), read.getDistance());
  Value position = b.max(wanted, 0);
  Value page =
      b.load(b.buffers.pageTables(cache), b.slotOf(indices[0]), b.div(position, format::pageSize));
  Value row = b.linear(page, format::pageSize, b.rem(position, format::pageSize));
  Value stored = b.load(b.buffers.of(cache), row, place(b, cache, indices)[1]);
  return b.select(b.less(wanted, 0), b.f32(0), b.convert(stored, b.getF32Type()));
}

/// The row of the features that holds a position of a sequence.
Value featureRow(ProgramBuilder &b, Value slot, Value position) {
  Value page = b.load(b.buffers.pageTables(), slot, b.div(position, format::pageSize));
  return b.linear(page, format::pageSize, b.rem(position, format::pageSize));
}

void keepFeature(ProgramBuilder &b, Value tensor, ValueRange indices, Value value) {
  llm::EntryAttr entry = b.buffers.entry();
  Value token = entry.getProposes() ? b.outputToken(indices[0]) : indices[0];
  // An entry for one sequence computes a row even if the step has no output.
  Value isWanted = entry.getProposes() ? b.less(indices[0], b.stepOutputs()) : Value();
  Value position = b.select(isWanted, b.add(b.positionOf(token), entry.getLag()), 0);
  b.store(value, b.buffers.features(llm::featureCount(tensor)),
          featureRow(b, b.slotOf(token), position), indices[1], isWanted);
}

void sendToPeers(ProgramBuilder &b, llm::ExchangeOp exchange, ValueRange at, Value value) {
  int64_t rows = exchange.getSlotRows();
  for (auto [peer, slot] : llvm::enumerate(b.buffers.peerSlots(exchange)))
    if (exchange.getAllToAll())
      b.store(value, slot, b.rem(at[0], rows), at[1], b.equal(b.div(at[0], rows), peer));
    else
      b.store(value, slot, at[0], at[1]);
}

/// A function's arguments are the ids and, for a drafter, the features.
Value readArgument(ProgramBuilder &b, BlockArgument argument, ValueRange indices) {
  Value token = indices[0];
  if (argument.getArgNumber() == 0)
    return b.idOf(token);
  Value row = featureRow(b, b.slotOf(token), b.positionOf(token));
  return b.convert(b.load(b.buffers.features(llm::featureCount(argument)), row, indices[1]),
                   b.getF32Type());
}

} // namespace

Value translate(ProgramBuilder &b, Value value, IRMapping &mapping) {
  if (Value known = mapping.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  SmallVector<Value> operands;
  for (Value operand : op->getOperands())
    if (!isa<ShapedType>(operand.getType()))
      operands.push_back(translate(b, operand, mapping));

  auto read = dyn_cast<llm::ElementOp>(op);
  if (read && isa<BlockArgument>(skipReshapes(read.getTensor()))) {
    mapping.map(value,
                readArgument(b, cast<BlockArgument>(skipReshapes(read.getTensor())), operands));
  } else if (read) {
    SmallVector<Value> at = place(b, read.getTensor(), operands);
    Value stored = b.read(read.getTensor(), at[0], at[1]);
    mapping.map(value, b.convert(stored, value.getType()));
  } else if (auto delayed = dyn_cast<llm::DelayedElementOp>(op)) {
    mapping.map(value, readDelayed(b, delayed, operands));
  } else if (isa<llm::PositionOp>(op)) {
    mapping.map(value, b.positionOf(operands[0]));
  } else if (isa<llm::RankOp>(op)) {
    mapping.map(value, b.load(b.buffers.rank(), 0, 0));
  } else if (isa<llm::OutputTokenOp>(op)) {
    mapping.map(value, b.outputToken(operands[0]));
  } else if (auto pair = dyn_cast<llm::PairOp>(op)) {
    Value low = b.rem(operands[0], pair.getDistance());
    mapping.map(pair.getResults(), SmallVector{low, b.add(low, pair.getDistance()),
                                               b.negate(b.less(operands[0], pair.getDistance()))});
  } else {
    b.clone(*op, mapping);
  }
  return mapping.lookup(value);
}

SmallVector<Value> evaluate(ProgramBuilder &b, Region &region, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  return llvm::map_to_vector(region.front().back().getOperands(),
                             [&](Value value) { return translate(b, value, mapping); });
}

void storeElement(ProgramBuilder &b, Value tensor, ValueRange indices, Value value) {
  Attribute destination = llm::destinationOf(tensor);
  if (isa_and_present<llm::CacheAttr>(destination))
    return appendToCache(b, tensor, indices, value);
  if (isa_and_present<llm::FeaturesAttr>(destination))
    return keepFeature(b, tensor, indices, value);
  SmallVector<Value> at = place(b, tensor, indices);
  if (isa_and_present<llm::PeersAttr>(destination))
    return sendToPeers(b, cast<llm::ExchangeOp>(*tensor.user_begin()), at, value);
  b.store(value, b.buffers.of(tensor), at[0], at[1]);
  if (isa_and_present<llm::DrawAttr>(destination))
    addToArgmax(b, tensor, at[0], at[1], adjustLogit(b, at[0], at[1], value));
}

Value storeSideElement(ProgramBuilder &b, llm::SideOutputsOp side, Value token, Value feature,
                       Value value) {
  SmallVector<Value> yielded = evaluate(b, side.getBody(), {token, feature, value});
  storeElement(b, side.getElements(), {token, feature}, yielded[0]);
  return yielded[1];
}

Value tokenCount(ProgramBuilder &b, Value tensor) {
  if (isSingleToken(tensor))
    return b.i32(1);
  if (llm::holdsOutputs(tensor))
    return b.stepOutputs();
  if (!llm::typeOf(tensor).isDynamicDim(0) || b.buffers.entry().getTokens() == 1)
    return b.i32(tokenCapacity(tensor));
  return b.mul(b.stepTokens(), llm::routesPerToken(tensor));
}

Value keyHeadOf(ScalarBuilder &b, llm::DeltaRuleOp rule, Value head) {
  return rule.getTiled() ? b.rem(head, rule.getKeyHeads()) : b.div(head, rule.getGroupSize());
}

SmallVector<Value> rowIndices(ScalarBuilder &b, ArrayRef<int64_t> shape, Value row) {
  SmallVector<Value> indices(shape.size() - 1);
  for (size_t axis = indices.size() - 1; axis > 0; --axis) {
    indices[axis] = b.rem(row, shape[axis]);
    row = b.div(row, shape[axis]);
  }
  indices[0] = row;
  return indices;
}

} // namespace diecast
