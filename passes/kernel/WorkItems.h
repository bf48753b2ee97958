// A kernel's side of attention's work list, which the runtime writes for each step.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// The words of format::WorkItem.
enum class ItemField : uint8_t {
  Slot = offsetof(format::WorkItem, slot) / 4,
  FirstToken = offsetof(format::WorkItem, firstToken) / 4,
  TokenCount = offsetof(format::WorkItem, tokenCount) / 4,
  FirstQuery = offsetof(format::WorkItem, firstQuery) / 4,
  QueryCount = offsetof(format::WorkItem, queryCount) / 4,
  KvHead = offsetof(format::WorkItem, kvHead) / 4,
  FirstPage = offsetof(format::WorkItem, firstPage) / 4,
  PageCount = offsetof(format::WorkItem, pageCount) / 4,
  SplitCount = offsetof(format::WorkItem, splitCount) / 4,
  Split = offsetof(format::WorkItem, split) / 4,
  FirstPartial = offsetof(format::WorkItem, firstPartial) / 4,
  Counter = offsetof(format::WorkItem, counter) / 4,
};

/// One format::WorkItem. Most fields are loaded where they are asked for, so that they hold no
/// register during the loop over keys.
class WorkItem {
public:
  WorkItem(ProgramBuilder &b, int64_t groupSize, mlir::Value list, mlir::Value firstWord);

  mlir::Value operator[](ItemField field) const;

  /// The token and the head of a row of the tile.
  llvm::SmallVector<mlir::Value> queryAt(mlir::Value row) const;
  mlir::Value positionAt(mlir::Value row) const;
  /// The page behind an entry of the sequence's page table.
  mlir::Value page(mlir::Value cache, mlir::Value index) const;
  /// The row of the first of a query's partial results.
  mlir::Value firstPartialOf(mlir::Value row) const;

private:
  ProgramBuilder &b;
  int64_t groupSize;
  mlir::Value list;
  mlir::Value firstWord;

public:
  const mlir::Value slot, firstToken, firstQuery, queryCount, kvHead, firstPage, lastPage;
  /// Of the sequence's first token in the step.
  const mlir::Value position;
};

/// The work list of one op, and the buffers in which its split tiles meet.
class WorkList {
public:
  /// How the kernel takes its work; see `#plan.work_list`.
  struct Tiling {
    int64_t tileQueries;
    int64_t rangePages;
    int64_t leastRanges;
    int64_t mostSplits;
    int64_t workers;
    bool foldsRanges = false;
  };

  WorkList(ProgramBuilder &b, llm::AttentionOp op, Tiling tiling);
  /// For a recurrence, whose tokens must be taken in order. See `forEachSequence`.
  WorkList(ProgramBuilder &b, llm::DeltaRuleOp op, int64_t workers);

  /// Loops over the items of this block or task.
  void forEachItem(llvm::function_ref<void(const WorkItem &)> body);
  /// The same, with several turns for each item.
  void forEachItem(int64_t turns,
                   llvm::function_ref<void(const WorkItem &, mlir::Value turn)> body);
  /// Loops over one item for each sequence and head, which stands for all its tokens in the step.
  void forEachSequence(llvm::function_ref<void(const WorkItem &)> body);

  /// The rows that partial results can take.
  int64_t partialRows() const { return partials; }
  /// A counter of arrivals for each split tile.
  mlir::Value counters();

private:
  WorkList(ProgramBuilder &b, int64_t kvHeads, int64_t groupSize, int64_t window, Tiling tiling);

  ProgramBuilder &b;
  int64_t groupSize;
  int64_t workers;
  int64_t partials;
  int64_t splitTiles;
  mlir::Value list;
};

} // namespace diecast
