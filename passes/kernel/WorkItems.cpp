// The capacities here are what runtime/engine/WorkList.cpp may fill.

#include "passes/kernel/WorkItems.h"

#include "passes/kernel/Attention.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace diecast {

WorkItem::WorkItem(ProgramBuilder &b, int64_t groupSize, Value list, Value firstWord)
    : b(b), groupSize(groupSize), list(list), firstWord(firstWord),
      slot(b.buffers.slotCount() == 1 ? b.i32(0) : (*this)[ItemField::Slot]),
      firstToken(b.buffers.entry().getSequences() == 1 ? b.i32(0) : (*this)[ItemField::FirstToken]),
      firstQuery((*this)[ItemField::FirstQuery]), queryCount((*this)[ItemField::QueryCount]),
      kvHead((*this)[ItemField::KvHead]), firstPage((*this)[ItemField::FirstPage]),
      lastPage(b.sub(b.add(firstPage, (*this)[ItemField::PageCount]), 1)),
      position(b.positionOf(firstToken)) {}

Value WorkItem::operator[](ItemField field) const {
  return b.load(list, b.add(firstWord, static_cast<int>(field)), 0);
}

SmallVector<Value> WorkItem::queryAt(Value row) const {
  Value query = b.add(firstQuery, row);
  Value head = b.linear(kvHead, groupSize, b.rem(query, groupSize));
  return {b.add(firstToken, b.div(query, groupSize)), head};
}

Value WorkItem::positionAt(Value row) const {
  return b.add(position, b.div(b.add(firstQuery, row), groupSize));
}

Value WorkItem::page(Value cache, Value index) const {
  return b.load(b.buffers.pageTables(cache), slot, index);
}

Value WorkItem::firstPartialOf(Value row) const {
  Value splitCount = (*this)[ItemField::SplitCount];
  return b.linear(row, splitCount, (*this)[ItemField::FirstPartial]);
}

WorkList::WorkList(ProgramBuilder &b, llm::AttentionOp op, Tiling tiling)
    : WorkList(b, op.getKvHeadCount(), op.getGroupSize(),
               visibleKeyCount(op, b.buffers.contextLength()), tiling) {}

WorkList::WorkList(ProgramBuilder &b, llm::DeltaRuleOp op, int64_t workers)
    : WorkList(b, op.getHeadCount(), 1, llm::recurrentWindow,
               {.tileQueries = b.buffers.entry().getTokens(),
                .rangePages = 1,
                .leastRanges = 1,
                .mostSplits = 1,
                .workers = workers}) {}

WorkList::WorkList(ProgramBuilder &b, int64_t kvHeads, int64_t groupSize, int64_t window,
                   Tiling tiling)
    : b(b), groupSize(groupSize), workers(tiling.workers) {
  llm::EntryAttr entry = b.buffers.entry();
  int64_t heads = kvHeads * groupSize;
  int64_t queries = entry.getTokens() * heads;

  // Balancing cuts at most one tile for each worker. For the same bits under any load, the tiles of
  // each token that is drawn from may be cut too, unless the kernel gives those bits anyway.
  int64_t loneTokens = tiling.foldsRanges ? 0 : entry.getOutputs();
  int64_t loneTiles = loneTokens * kvHeads * divideCeilSigned(groupSize, tiling.tileQueries);
  int64_t tiles =
      kvHeads * (entry.getTokens() * groupSize / tiling.tileQueries + entry.getSequences());
  int64_t items = tiles + 2 * workers + loneTiles * (tiling.mostSplits + 1);
  splitTiles = std::max(workers, loneTiles);
  // With a partial result for each range, there is room to split a few tokens' tiles.
  constexpr int64_t foldedTokens = 8;
  int64_t wanted = tiling.foldsRanges ? foldedTokens * heads * tiling.mostSplits
                                      : std::max(2 * workers * tiling.tileQueries,
                                                 loneTokens * heads * tiling.mostSplits);
  partials = tiling.mostSplits == 1 ? 0 : std::min(wanted, queries * tiling.mostSplits);

  int64_t context = b.buffers.contextLength();
  auto shape =
      plan::WorkListAttr::get(b.getContext(), window < context ? window : 0, kvHeads, groupSize,
                              tiling.tileQueries, tiling.rangePages, tiling.leastRanges,
                              tiling.mostSplits, workers, partials, tiling.foldsRanges);
  list = b.buffers.workList(shape, workers + 1 + items * wordsOf<format::WorkItem>);
}

void WorkList::forEachItem(function_ref<void(const WorkItem &)> body) {
  forEachItem(1, [&](const WorkItem &item, Value) { body(item); });
}

void WorkList::forEachItem(int64_t turns, function_ref<void(const WorkItem &, Value)> body) {
  Value worker = b.workIndex();
  Value first = b.load(list, worker, 0);
  b.repeat(b.mul(b.sub(b.load(list, b.add(worker, 1), 0), first), turns), [&](Value round) {
    Value index = b.add(first, b.div(round, turns));
    WorkItem item(b, groupSize, list, b.linear(index, wordsOf<format::WorkItem>, workers + 1));
    body(item, b.rem(round, turns));
  });
}

/// With fixed splits, each generated token has an item of its own. The first item does their work.
void WorkList::forEachSequence(function_ref<void(const WorkItem &)> body) {
  forEachItem(
      [&](const WorkItem &item) { b.when(b.equal(item.firstQuery, 0), [&] { body(item); }); });
}

Value WorkList::counters() { return b.buffers.counters("splits", splitTiles, 1, b.getI32Type()); }

} // namespace diecast
