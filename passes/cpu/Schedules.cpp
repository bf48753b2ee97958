// How x86 matmuls and attention are cut into tasks.

#include "passes/cpu/Schedules.h"

#include "runtime/format/DeviceState.h"

using namespace mlir;

namespace diecast {
namespace {

/// The tokens whose sums fit the registers, beside two vectors of weights. Each token has two
/// vectors of sums, and quantized weights need integer and float sums at once.
int64_t registerRows(format::PanelFormat format, format::CpuFeatures features) {
  int64_t rows = features.avx512 ? 12 : 6;
  if (format.bits == 0)
    return rows;
  // Without VNNI, the two halves of a byte have sums of their own.
  int64_t quantized = features.avx512 ? 6 : 4;
  return features.vnni || format.bits == 4 ? quantized : quantized / 2;
}

} // namespace

SmallVector<plan::TasksAttr> matmulCandidates(MLIRContext *context, int64_t tokens, int64_t panels,
                                              format::PanelLayout layout,
                                              format::CpuFeatures features) {
  // A task's panels should stay in L2 while all tokens pass, and leave tasks for many cores.
  constexpr int64_t leastTasks = 32;
  int64_t taskBytes = tokens == 1 ? 32 * 1024 : 256 * 1024;
  int64_t span = 1;
  while (2 * span * layout.panelBytes() <= taskBytes && 2 * span * leastTasks <= panels)
    span *= 2;

  SetVector<plan::TasksAttr> candidates;
  auto offer = [&](int64_t rows, int64_t panelsInTask, int64_t prefetch) {
    candidates.insert(plan::TasksAttr::get(context, std::clamp<int64_t>(rows, 1, tokens),
                                           std::max<int64_t>(panelsInTask, 1), prefetch));
  };
  if (tokens == 1) {
    for (int64_t prefetch : {2048, 0, 1024, 4096, 8192})
      offer(1, span, prefetch);
    offer(1, 4 * span, 2048);
  } else {
    int64_t rows = registerRows(layout.format, features);
    offer(rows, span, 0);
    offer(rows * 2 / 3, span, 0);
    offer(layout.isQuantized() ? 2 * rows : rows + 1, span, 0);
    offer(rows, span / 2, 0);
    offer(rows, span * 2, 0);
    offer(rows, span, 1024);
  }
  return candidates.takeVector();
}

plan::TasksAttr scheduleAttentionTasks(MLIRContext *context, const AttentionShape &shape,
                                       format::CpuFeatures features) {
  constexpr int64_t wantedTasks = 64;
  int64_t queries = shape.tokens * shape.groupSize;
  int64_t tiles = llvm::divideCeilSigned(queries, registerRows({}, features));
  int64_t splits = 1;
  if (shape.tokens == 1)
    splits = std::min(llvm::divideCeilSigned(shape.context, leastSplitPages * format::pageSize),
                      llvm::divideCeilSigned(wantedTasks, tiles * shape.kvHeadCount));
  return plan::TasksAttr::get(context, llvm::divideCeilSigned(queries, tiles), splits, 0);
}

} // namespace diecast
