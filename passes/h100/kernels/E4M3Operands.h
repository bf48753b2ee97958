// The operands of attention's two products, over an e4m3 cache.
#pragma once

#include "passes/h100/kernels/RowProgram.h"

namespace diecast {

/// For one work item, which takes a page in each iteration.
class E4M3Operands {
public:
  /// Rounds and shares the queries of `scores`' rows, of which `queryCount` are live, and never
  /// more than `mostQueries`.
  E4M3Operands(KernelBuilder &b, llm::AttentionOp op, mlir::RankedTensorType scores,
               int64_t mostQueries, mlir::Value queryCount,
               const RowProgram::LeadingIndices &queryAt);

  /// A column with the factor that each query's products still lack.
  mlir::Value queryScales() const { return scales; }

  /// One head's part of a page, and its scales.
  llvm::SmallVector<mlir::Value> fetch(mlir::Value page, mlir::Value head, mlir::Value settled);

  struct Unpacked {
    /// Of the queries and the keys, with the keys' scales.
    mlir::Value products;
    /// A 16-bit shared tile, with zeros in the rows from `written` on.
    mlir::Value values;
  };
  Unpacked unpack(mlir::ValueRange fetched, mlir::Value written);

private:
  /// Gives `scales`, `low` and `high`, from the first so many rows.
  llvm::SmallVector<mlir::Value> shareQueries(mlir::Region &query, int64_t rows,
                                              mlir::Value queryCount,
                                              const RowProgram::LeadingIndices &queryAt);

  KernelBuilder &b;
  llm::AppendE4M3Op append;
  mlir::Type word;
  mlir::RankedTensorType scores;
  /// The words of a key that the products take.
  int64_t depth;
  mlir::Value scales;
  /// Shared tiles of e4m3, whose sum is the queries over their scales.
  mlir::Value low, high;
};

} // namespace diecast
