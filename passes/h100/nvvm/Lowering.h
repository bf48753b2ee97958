// What the groups of patterns of convert-tile-to-nvvm share.
#pragma once

#include "passes/h100/nvvm/ThreadView.h"

#include "mlir/Transforms/DialectConversion.h"

namespace diecast {

// A row of a slab is eight chunks of 16 bytes, and the swizzle only reorders those.
constexpr int64_t chunkBytes = 16;
constexpr int64_t rowChunks = 8;

/// What a pattern needs to know about the kernel around its op.
class KernelContext {
public:
  /// Places everything that the kernel keeps in shared memory.
  explicit KernelContext(tile::KernelOp kernel);

  int64_t sharedBytes() const { return usedBytes; }
  int64_t workerThreads() const { return workers; }
  int64_t allThreads() const { return threads; }
  /// The blocks that share operands, and those that add up their sums.
  int64_t clusterBlocks() const { return cluster; }
  int64_t splitCount() const { return splits; }
  bool isCrowded() const { return crowded; }
  /// Where the shared memory of `op` starts.
  mlir::Value sharedAddress(ScalarBuilder &b, mlir::Operation *op) const;
  /// A barrier among the warps that hold register tiles.
  void syncWorkers(ScalarBuilder &b) const { ptx::barrier(b, 1, workers); }

  /// The start of dynamic shared memory, once the kernel is a function.
  mlir::Value sharedBase;

private:
  llvm::DenseMap<mlir::Operation *, int64_t> offsets;
  int64_t usedBytes = 0;
  int64_t workers;
  int64_t threads;
  int64_t cluster;
  int64_t splits;
  bool crowded;
};

/// Whether a reduction has to pass its partial results through shared memory.
bool crossesWarps(tile::ReduceOp op);

/// What a lowering builds with.
struct ThreadBuilder : ScalarBuilder {
  ThreadBuilder(mlir::Operation *op, mlir::ConversionPatternRewriter &rewriter,
                const KernelContext &kernel)
      : ScalarBuilder(op->getLoc(), rewriter), kernel(kernel), rewriter(rewriter) {}

  /// What a value that is no tile has become.
  mlir::Value lowered(mlir::Value value) {
    return value ? rewriter.getRemappedValue(value) : value;
  }
  void when(mlir::Value condition, llvm::function_ref<void()> body);

  const KernelContext &kernel;
  mlir::ConversionPatternRewriter &rewriter;
};

/// Collects lowerings, each a function from an op and its converted operands to the values of its
/// one result: one for each register of a tile.
class Lowerings {
public:
  Lowerings(mlir::RewritePatternSet &patterns, const mlir::TypeConverter &types,
            const KernelContext &kernel)
      : patterns(patterns), types(types), kernel(kernel) {}

  template <typename Op>
  using Operands = typename mlir::OpConversionPattern<Op>::OneToNOpAdaptor;

  /// `lower` returns nothing, a value, the registers of the result, or those of each result.
  template <typename Op, typename Function>
  void add(Function lower) {
    patterns.add<Pattern<Op, Function>>(types, patterns.getContext(), kernel, lower);
  }

private:
  template <typename Op, typename Function>
  struct Pattern : mlir::OpConversionPattern<Op> {
    Pattern(const mlir::TypeConverter &types, mlir::MLIRContext *context,
            const KernelContext &kernel, Function lower)
        : mlir::OpConversionPattern<Op>(types, context), kernel(kernel), lower(lower) {}

    mlir::LogicalResult matchAndRewrite(Op op, Operands<Op> operands,
                                        mlir::ConversionPatternRewriter &rewriter) const override {
      ThreadBuilder b(op, rewriter, kernel);
      using Result = decltype(lower(b, op, operands));
      llvm::SmallVector<ptx::Values> results;
      if constexpr (std::is_void_v<Result>)
        lower(b, op, operands);
      else if constexpr (std::is_same_v<Result, llvm::SmallVector<ptx::Values>>)
        results = lower(b, op, operands);
      else
        results.push_back(ptx::Values{lower(b, op, operands)});
      rewriter.replaceOpWithMultiple(op, std::move(results));
      return mlir::success();
    }

    const KernelContext &kernel;
    Function lower;
  };

  mlir::RewritePatternSet &patterns;
  const mlir::TypeConverter &types;
  const KernelContext &kernel;
};

/// The thread's index, such that what `op` computes from it stays where `op` is.
mlir::Value threadIndexInPlace(ThreadBuilder &b, mlir::Operation *op);

/// The address of a buffer's element.
mlir::Value globalAddress(ThreadBuilder &b, mlir::Value buffer, mlir::Value row,
                          mlir::Value column);

void addMapLowerings(Lowerings &lowerings);
void addCollectiveLowerings(Lowerings &lowerings);
void addRecordLowerings(Lowerings &lowerings);
void addPeerLowerings(Lowerings &lowerings);
void addPageLowerings(Lowerings &lowerings);
void addTransposeLowerings(Lowerings &lowerings);
void addStoreLowerings(Lowerings &lowerings);
void addAsyncLowerings(Lowerings &lowerings);

} // namespace diecast
