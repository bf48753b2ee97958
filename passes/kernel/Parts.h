// How a fused matmul's work is dealt out to its parts, and how their epilogues run.
#pragma once

#include "passes/kernel/ProgramBuilder.h"

namespace diecast {

/// The blocks or tasks along one axis, dealt out to the parts in order.
class PartGrid {
public:
  PartGrid(ProgramBuilder &b, llm::FusedMatmulOp op, mlir::Value block,
           llvm::function_ref<int64_t(llm::PartOp)> blocksOf);

  int64_t size() const { return starts.back(); }
  /// The value for this block's part.
  mlir::Value choose(llvm::function_ref<mlir::Value(llm::PartOp)> valueOf);
  mlir::Value indexInPart();
  /// Builds `body` for each part, to run in that part's blocks.
  void inEachPart(llvm::function_ref<void(llm::PartOp)> body);

private:
  mlir::Value chooseByIndex(llvm::function_ref<mlir::Value(size_t)> valueAt);

  ProgramBuilder &b;
  llvm::SmallVector<llm::PartOp, 3> parts;
  mlir::Value block;
  llvm::SmallVector<int64_t> starts{0};
};

/// The rows that one expert takes in a step.
struct Group {
  mlir::Value expert;
  mlir::Value firstRow;
  mlir::Value rowCount;
};

Group loadGroup(ProgramBuilder &b, llm::FusedMatmulOp op, mlir::Value index);

/// How often a part's epilogue runs for one token.
int64_t epilogueCount(llm::PartOp part);

/// The feature of a token's `index`-th epilogue. Of a pair, it is the first.
mlir::Value featureOf(ScalarBuilder &b, llm::PartOp part, mlir::Value index);

/// The one or two elements of an epilogue.
llvm::SmallVector<mlir::Value> evaluateEpilogue(ProgramBuilder &b, llm::PartOp part,
                                                mlir::Value token, mlir::Value feature,
                                                mlir::ValueRange sums);

/// Runs the `index`-th epilogue of a token, and stores its one or two elements. Returns the first.
mlir::Value runEpilogue(ProgramBuilder &b, llm::PartOp part, mlir::Value token, mlir::Value index,
                        mlir::ValueRange sums);

/// Such as "gemv_6144x4096", or with 8 experts "swapped_8x6144x4096".
std::string kernelName(llvm::StringRef kind, llm::FusedMatmulOp op);

} // namespace diecast
