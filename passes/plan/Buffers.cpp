// Gives each tensor of one entry point a buffer in the plan.

#include "passes/plan/Buffers.h"

#include "passes/plan/Inboxes.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
namespace {

MemRefType matrixType(int64_t columns, Type element, Attribute space = {}) {
  return MemRefType::get({ShapedType::kDynamic, columns}, element, AffineMap(), space);
}

/// Of a buffer that only the host and an entry's last kernel write.
MemRefType settledType(int64_t columns, Type element) {
  return matrixType(columns, element, tile::SettledAttr::get(element.getContext()));
}

/// Rows start at whole 128-byte lines.
int64_t paddedColumns(int64_t columns) { return static_cast<int64_t>(llvm::alignTo(columns, 64)); }

std::pair<int64_t, int64_t> matrixShape(ShapedType type) {
  int64_t rows = type.getRank() < 2 ? 1 : type.getDimSize(0);
  return {rows, type.getNumElements() / rows};
}

} // namespace

Buffers::Buffers(func::FuncOp function, plan::EntryOp entry, int64_t context)
    : builder(ImplicitLocOpBuilder::atBlockEnd(entry.getLoc(), &entry.getBody().front())),
      step(entry.getStep()), context(context), function(function),
      returned(skipReshapes(function.front().getTerminator()->getOperand(0))),
      inboxes(assignInboxes(function.front())) {
  for (auto other : function->getParentOfType<ModuleOp>().getOps<func::FuncOp>()) {
    auto capacities = other->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
    if (!capacities)
      continue;
    slots = std::max(slots, capacities.getSequences());
    drafts = std::max(drafts, capacities.getDrafts());
    vocabulary =
        std::max(vocabulary, llm::featureCount(other.front().getTerminator()->getOperand(0)));
  }
}

Value Buffers::of(Value tensor) {
  tensor = skipReshapes(tensor);
  if (!byTensor.contains(tensor))
    byTensor[tensor] = allocate(tensor);
  return byTensor[tensor];
}

Value Buffers::allocate(Value tensor) {
  if (tensor.getDefiningOp<llm::WeightOp>())
    return rowMajorWeight(tensor, {});
  if (DenseElementsAttr values; matchPattern(tensor, m_Constant(&values)))
    return constant(values);
  if (auto exchange = tensor.getDefiningOp<llm::ExchangeOp>())
    return received(exchange);

  Type element = getElementTypeOrSelf(tensor);
  if (auto slot = dyn_cast_if_present<llm::CacheAttr>(llm::destinationOf(tensor))) {
    if (!isDelayed(tensor))
      return cache(tensor, cacheName(slot.getIndex()));
    return state(plan::Role::Cache, cacheName(slot.getIndex()), format::pageSize,
                 matrixType(paddedColumns(llm::featureCount(tensor)), element), windowOf(tensor));
  }
  if (element.isInteger())
    return indices(tokenCapacity(tensor), llm::featureCount(tensor));
  if (tensor != returned)
    return scratch(tokenCapacity(tensor), llm::featureCount(tensor), element);
  plan::Role role = step.getScores()     ? plan::Role::Scores
                    : step.getProposes() ? plan::Role::DraftLogits
                                         : plan::Role::Logits;
  return state(role, stringifyRole(role), tokenCapacity(tensor),
               matrixType(paddedColumns(llm::featureCount(tensor)), element));
}

std::string Buffers::cacheName(int64_t number) const {
  return (step.getProposes() ? "draft_cache" : "cache") + std::to_string(number);
}

bool Buffers::isDelayed(Value cache) {
  return llvm::any_of(cache.getUsers(), llvm::IsaPred<llm::DelayedElementOp>);
}

Value Buffers::recurrentCache(llm::DeltaRuleOp op, StringRef part, int64_t rows, int64_t columns,
                              Type element) {
  return state(plan::Role::Cache, cacheName(op.getCacheAttr().getInt()) + "_" + part.str(), rows,
               matrixType(columns, element), windowOf(op));
}

Value Buffers::cache(Value tensor, StringRef name) {
  ArrayRef<int64_t> shape = llm::shapeOf(tensor);
  return state(plan::Role::Cache, name, shape[1] * format::pageSize,
               matrixType(shape[2], getElementTypeOrSelf(tensor)), windowOf(tensor));
}

Buffers::E4M3Cache Buffers::e4m3Cache(llm::AppendE4M3Op append, Type word) {
  using format::E4M3Page;
  std::string name = "cache" + std::to_string(append.getCache());
  IntegerAttr window = windowOf(append.getKeys());
  return {state(plan::Role::Cache, name, append.getHeadCount() * format::pageSize,
                matrixType(E4M3Page{append.getHeadSize()}.vectorBytes(), word), window),
          state(plan::Role::Cache, name + "_scales", append.getHeadCount() * E4M3Page::scaleLines,
                matrixType(E4M3Page::lineScales, builder.getF32Type()), window)};
}

IntegerAttr Buffers::windowOf(Value cache) {
  // A drafter may fall behind the model by more than a window.
  if (!cache || step.getProposes())
    return {};
  int64_t window = 0;
  if (cache.getDefiningOp<llm::DeltaRuleOp>() || isDelayed(cache))
    window = llm::recurrentWindow;
  else
    for (Operation *user : cache.getUsers()) {
      auto attention = dyn_cast<llm::AttentionOp>(user);
      window =
          std::max<int64_t>(window, attention ? attention.getWindow().value_or(context) : context);
    }
  return window > 0 && window < context ? builder.getI64IntegerAttr(window) : IntegerAttr();
}

std::pair<int64_t, int64_t> Buffers::weightShape(Value weight) {
  RankedTensorType type = llm::typeOf(weight);
  return matrixShape(type.clone(type.getShape().take_back(std::min<int64_t>(type.getRank(), 2))));
}

Value Buffers::weight(ValueRange sources, IntegerAttr pair, Packing packing, Type element,
                      plan::Layout layout) {
  auto names = llvm::map_to_vector(
      sources, [](Value source) { return source.getDefiningOp<llm::WeightOp>().getName(); });
  std::string name = llvm::join(names, "+");
  if (pair)
    name += ":pair" + std::to_string(pair.getInt());
  if (layout != plan::Layout::Rows)
    name += ":panels";
  RankedTensorType source = llm::typeOf(sources.front());
  llm::ShardAttr piece = sources.front().getDefiningOp<llm::WeightOp>().getShardAttr();
  Value &buffer = byWeight[{builder.getStringAttr(name), source, piece}];
  if (buffer)
    return buffer;

  auto [sourceRows, sourceColumns] = weightShape(sources.front());
  IntegerAttr experts;
  if (source.getRank() == 3)
    experts = builder.getI64IntegerAttr(source.getDimSize(0));
  auto pack = [&](int64_t rows, int64_t columns) {
    std::pair packed = packing(rows * std::ssize(sources), columns);
    packed.first *= experts ? experts.getInt() : 1;
    return packed;
  };
  plan::ShardAttr shard;
  if (piece) {
    bool splitsRows = piece.getAxis() + 1 < source.getRank();
    auto [rows, columns] =
        splitsRows ? pack(piece.getLength(), sourceColumns) : pack(sourceRows, piece.getLength());
    shard = plan::ShardAttr::get(builder.getContext(), splitsRows, piece.getLength(),
                                 piece.getCopies(), rows, columns);
  }
  auto [rows, columns] = pack(sourceRows, sourceColumns);
  Type type = matrixType(columns, element, tile::ConstantAttr::get(builder.getContext()));
  return buffer =
             builder.create<plan::WeightOp>(type, name, rows, builder.getStrArrayAttr(names),
                                            ArrayRef<int64_t>{sourceRows, sourceColumns}, pair,
                                            layout, llm::quantizationOf(source), experts, shard);
}

Value Buffers::rowMajorWeight(ValueRange sources, IntegerAttr pair) {
  RankedTensorType source = llm::typeOf(sources.front());
  auto packing = [&](int64_t rows, int64_t columns) {
    return std::pair(source.getRank() == 1 ? 1 : llvm::divideCeilSigned(rows, 16) * 16,
                     paddedColumns(columns));
  };
  return weight(sources, pair, packing, source.getElementType(), plan::Layout::Rows);
}

Value Buffers::packed(ValueRange weights, IntegerAttr pair) {
  return rowMajorWeight(weights, pair);
}

Value Buffers::constant(DenseElementsAttr values) {
  auto [rows, columns] = matrixShape(values.getType());
  Type element = values.getElementType();
  return builder.create<plan::ConstantOp>(
      matrixType(paddedColumns(columns), element, tile::ConstantAttr::get(builder.getContext())),
      cast<DenseIntOrFPElementsAttr>(
          values.reshape(RankedTensorType::get({rows, columns}, element))));
}

Value Buffers::tensorMap(Value buffer, int64_t columns, int64_t boxRows, Type word) {
  auto type = tile::TensorMapType::get(builder.getContext(), boxRows,
                                       word ? word : getElementTypeOrSelf(buffer));
  return builder.create<plan::TensorMapOp>(type, buffer, columns);
}

Value Buffers::scratch(int64_t rows, int64_t columns, Type element) {
  return builder.create<plan::ScratchOp>(matrixType(paddedColumns(columns), element), rows,
                                         IntegerAttr());
}

Value Buffers::indices(int64_t rows, int64_t columns) {
  return builder.create<plan::ScratchOp>(matrixType(columns, builder.getI32Type()), rows,
                                         IntegerAttr());
}

Value Buffers::scratchColumn(int64_t rows) {
  return builder.create<plan::ScratchOp>(matrixType(1, builder.getF32Type()), rows, IntegerAttr());
}

Value Buffers::sharedScratch(StringRef name, int64_t rows, int64_t columns) {
  Value &buffer = byName[("scratch " + name).str()];
  if (!buffer)
    buffer = scratch(rows, columns, builder.getF32Type());
  return buffer;
}

Value Buffers::state(plan::Role role, StringRef name, int64_t rows, Type type, IntegerAttr window) {
  Value &buffer = byName[name];
  if (!buffer)
    buffer = builder.create<plan::StateOp>(type, role, name, rows, window);
  return buffer;
}

Value Buffers::settled(plan::Role role, int64_t rows, int64_t columns, Type element) {
  return state(role, stringifyRole(role), rows,
               settledType(columns, element ? element : builder.getI32Type()));
}

Value Buffers::tokens() {
  return settled(plan::Role::Tokens, 1 + step.getTokens(), wordsOf<format::StepToken>);
}

Value Buffers::outputs() {
  return settled(plan::Role::Outputs, 1 + step.getOutputs(), wordsOf<format::StepOutput>);
}

Value Buffers::masks() {
  return settled(plan::Role::Masks, step.getOutputs(),
                 llvm::divideCeilSigned(paddedColumns(vocabulary), 32));
}

Value Buffers::workList(plan::WorkListAttr shape, int64_t words) {
  Value &buffer = workLists[shape];
  if (!buffer)
    buffer = builder.create<plan::WorkListOp>(settledType(1, builder.getI32Type()), shape, words);
  return buffer;
}

Value Buffers::sequences() {
  return settled(plan::Role::Sequences, slots, wordsOf<format::SequenceState>);
}

Value Buffers::pageTables(Value cache) {
  IntegerAttr window = windowOf(cache);
  return state(plan::Role::PageTables,
               "page_tables" + (window ? std::to_string(window.getInt()) : ""), slots,
               settledType(llvm::divideCeilSigned(context, format::pageSize), builder.getI32Type()),
               window);
}

Value Buffers::history() { return settled(plan::Role::History, slots, paddedColumns(vocabulary)); }

Value Buffers::biases() {
  return settled(plan::Role::Biases, slots, paddedColumns(vocabulary), builder.getF32Type());
}

Value Buffers::draftRings() { return settled(plan::Role::Drafts, slots, format::draftRingSize); }

Value Buffers::results() {
  return settled(plan::Role::Results, slots * resultRingSize(), wordsOf<format::StepResult>);
}

Value Buffers::features(int64_t width) {
  return state(plan::Role::Cache, "features", format::pageSize,
               matrixType(paddedColumns(width), cacheTypeOf(function)));
}

Value Buffers::tokenIds() {
  auto ids = function->getAttrOfType<DenseElementsAttr>(llm::tokenIdsKey);
  Value &buffer = byName["token ids"];
  if (ids && !buffer)
    buffer = constant(ids);
  return buffer;
}

Value Buffers::counters(StringRef name, int64_t rows, int64_t columns, Type element) {
  return state(plan::Role::Counters, (name + Twine(rows)).str(), rows,
               matrixType(columns, element));
}

Value Buffers::rank() {
  return state(plan::Role::Rank, "rank", 1,
               matrixType(1, builder.getI32Type(), tile::ConstantAttr::get(builder.getContext())));
}

Value Buffers::epoch() {
  return state(plan::Role::Flags, "epoch", 1, matrixType(1, builder.getI32Type()));
}

/// Each row is a sector of its own.
Value Buffers::newFlags(int64_t gpus) {
  return state(plan::Role::Flags, "flags" + std::to_string(handshakes++), gpus,
               matrixType(8, builder.getI32Type()));
}

/// An inbox has its slots twice. The second ones stand in for those of peers that are out of reach.
Value Buffers::received(llm::ExchangeOp exchange) {
  auto [rows, columns] = matrixShape(exchange.getType());
  Type element = exchange.getType().getElementType();
  Type type = matrixType(paddedColumns(columns), element);
  if (exchange.isPushed())
    return builder.create<plan::StateOp>(type, plan::Role::Inbox,
                                         "inbox" + std::to_string(inboxes.at(exchange)), 2 * rows,
                                         IntegerAttr());
  if (step.getScores() && llvm::is_contained(exchangesReadBy(returned.getDefiningOp()), exchange) &&
      !byName.contains("score_parts"))
    return state(plan::Role::ScoreParts, "score_parts", rows, type);
  return scratch(rows, columns, element);
}

ArrayRef<Value> Buffers::peerSlots(Value buffer, int64_t gpus, int64_t rows, int64_t standIn) {
  SmallVector<Value> &known = slotsOfPeers[buffer];
  while (std::ssize(known) < gpus)
    known.push_back(builder.create<plan::PeerSlotOp>(buffer, known.size(), rows, standIn));
  return known;
}

ArrayRef<Value> Buffers::peerSlots(llm::ExchangeOp exchange) {
  return peerSlots(of(exchange), exchange.getGpuCount(), exchange.getSlotRows(),
                   exchange.getType().getDimSize(0));
}

void Buffers::transfer(llm::ExchangeOp exchange) {
  bool isPushed = exchange.isPushed();
  Value target = of(exchange);
  Value source = isPushed ? target : of(exchange.getInput());
  builder.create<plan::TransferOp>(source, isPushed ? exchange.getType().getDimSize(0) : 0, target,
                                   exchange.getSlotRows(), exchange.getAllToAll(), isPushed);
}

} // namespace diecast
