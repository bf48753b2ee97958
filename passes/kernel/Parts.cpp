// How a fused matmul's work is dealt out to its parts, and how their epilogues run.

#include "passes/kernel/Parts.h"

#include "passes/kernel/Elements.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {

PartGrid::PartGrid(ProgramBuilder &b, llm::FusedMatmulOp op, Value block,
                   function_ref<int64_t(llm::PartOp)> blocksOf)
    : b(b), parts(op.getPartOps()), block(block) {
  for (llm::PartOp part : parts)
    starts.push_back(starts.back() + blocksOf(part));
}

Value PartGrid::choose(function_ref<Value(llm::PartOp)> valueOf) {
  return chooseByIndex([&](size_t index) { return valueOf(parts[index]); });
}

Value PartGrid::indexInPart() {
  return b.sub(block, chooseByIndex([&](size_t index) { return b.i32(starts[index]); }));
}

void PartGrid::inEachPart(function_ref<void(llm::PartOp)> body) {
  // The branches exclude each other, so the sums need not outlive the one that is taken.
  OpBuilder::InsertionGuard guard(b);
  for (size_t index = 0; index + 1 < parts.size(); ++index) {
    auto choice = b.create<scf::IfOp>(b.less(block, starts[index + 1]), /*withElseRegion=*/true);
    b.setInsertionPoint(choice.thenYield());
    body(parts[index]);
    b.setInsertionPoint(choice.elseYield());
  }
  body(parts.back());
}

Value PartGrid::chooseByIndex(function_ref<Value(size_t)> valueAt) {
  Value chosen = valueAt(0);
  for (size_t index = 1; index < parts.size(); ++index) {
    Value next = valueAt(index);
    chosen = b.select(b.less(block, starts[index]), chosen, next);
  }
  return chosen;
}

Group loadGroup(ProgramBuilder &b, llm::FusedMatmulOp op, Value index) {
  auto field = [&](int column) { return b.load(b.buffers.of(op.getGroups()), index, column); };
  return {field(llm::RouteOp::Expert), field(llm::RouteOp::FirstRow),
          field(llm::RouteOp::RowCount)};
}

int64_t epilogueCount(llm::PartOp part) {
  return part.getFeatureCount() / (part.getPair() ? 2 : 1);
}

Value featureOf(ScalarBuilder &b, llm::PartOp part, Value index) {
  if (!part.getPair())
    return index;
  int64_t pair = part.getPairAttr().getInt();
  Value inHead = b.rem(index, pair);
  return b.linear(b.div(index, pair), 2 * pair, inHead);
}

SmallVector<Value> evaluateEpilogue(ProgramBuilder &b, llm::PartOp part, Value token, Value feature,
                                    ValueRange sums) {
  SmallVector<Value> arguments{token, feature};
  llvm::append_range(arguments, sums);
  return evaluate(b, part.getEpilogue(), arguments);
}

Value runEpilogue(ProgramBuilder &b, llm::PartOp part, Value token, Value index, ValueRange sums) {
  Value feature = featureOf(b, part, index);
  ArrayRef<int64_t> shape = llm::shapeOf(part.getOutput());
  SmallVector<Value> indices =
      reshapeIndices(b, {token, feature}, {shape[0], part.getFeatureCount()}, shape);
  SmallVector<Value> elements = evaluateEpilogue(b, part, token, feature, sums);
  for (auto [partner, value] : llvm::enumerate(elements)) {
    if (partner == 1)
      indices.back() = b.add(indices.back(), part.getPairAttr().getInt());
    storeElement(b, part.getOutput(), indices, value);
  }
  return elements.front();
}

std::string kernelName(StringRef kind, llm::FusedMatmulOp op) {
  int64_t rows = 0;
  for (llm::PartOp part : op.getPartOps())
    rows += part.getFeatureCount() * std::ssize(part.getWeights());
  if (op.getGroups())
    return llvm::formatv("{0}_{1}x{2}x{3}", kind, op.getExpertCount(), rows, op.getDepth());
  return llvm::formatv("{0}_{1}x{2}", kind, rows, op.getDepth());
}

} // namespace diecast
