// How x86 matmuls and attention are cut into tasks.

#include "passes/cpu/Schedules.h"

#include "passes/cpu/Product.h"
#include "runtime/format/DeviceState.h"

#include <cmath>

using namespace mlir;

namespace diecast {

/// A tall tile has an even number of rows. The sums of 64 fill a quarter of L1.
static int64_t tallRows(int64_t tokens) { return std::min<int64_t>(tokens / 2 * 2, 64); }

int64_t registerRows(format::WeightFormat format, format::CpuFeatures features) {
  // Each token has two vectors of sums, and quantized weights need integer and float sums at once.
  if (!format.isQuantized())
    return features.avx512 ? 12 : 6;
  return features.avx512 ? 6 : 4;
}

SmallVector<plan::TasksAttr> matmulCandidates(MLIRContext *context, int64_t tokens, bool isBatch,
                                              int64_t panels, format::PanelLayout layout,
                                              format::CpuFeatures features) {
  // A task's panels should stay in L2 while all tokens pass, and leave tasks for many cores. One
  // token reads each panel once.
  constexpr int64_t leastTasks = 32;
  int64_t taskBytes =
      tokens == 1 ? std::max<int64_t>(2 * layout.panelBytes(), 32 * 1024) : 256 * 1024;
  int64_t span = 1;
  while (2 * span * layout.panelBytes() <= taskBytes && 2 * span * leastTasks <= panels)
    span *= 2;

  SetVector<plan::TasksAttr> candidates;
  auto offer = [&](int64_t rows, int64_t abreast, int64_t panelsInTask, int64_t prefetch) {
    candidates.insert(plan::TasksAttr::get(context, std::clamp<int64_t>(rows, 1, tokens), abreast,
                                           std::max(panelsInTask, abreast), prefetch));
  };
  if (tokens == 1) {
    // Zen 5 draws most from memory with one stream that is prefetched far ahead, and Zen 1 with
    // two. There, integers are bound by arithmetic, and a second panel's sums would spill.
    bool isOneStream = features.avx512 || (layout.isQuantized() && !features.vnni);
    int64_t abreast = isOneStream ? 1 : std::min<int64_t>(span, 2);
    int64_t ahead = features.avx512 ? 3072 : 2048 / abreast;
    for (int64_t prefetch : {ahead, ahead / 2, ahead * 2, int64_t{0}})
      offer(1, abreast, span, prefetch);
    offer(1, 3 - abreast, span, 2048);
    offer(1, features.avx512 ? 4 : 1, 4 * span, 1024);
  } else if (int64_t rows = tallRows(tokens); PanelProduct::isTall(layout.format, features, rows)) {
    // A prompt's later tiles find the weights in L2.
    int64_t prefetch = isBatch ? 3072 : 0;
    offer(rows, 1, span, prefetch);
    offer(rows / 2, 1, span, prefetch);
    offer(registerRows(layout.format, features), 1, span, prefetch);
    offer(rows, 1, span, 1536);
    offer(rows, 1, span / 2, prefetch);
    offer(rows, 1, span * 2, prefetch);
  } else if (isBatch) {
    // While one tile takes all sequences, arithmetic overlaps with reading the weights. That is
    // worth a few sums in memory.
    int64_t most = registerRows(layout.format, features);
    int64_t rows = tokens <= most + most / 3
                       ? tokens
                       : llvm::divideCeilSigned(tokens, llvm::divideCeilSigned(tokens, most));
    for (int64_t prefetch : {3072, 1536, 6144})
      offer(rows, 1, span, prefetch);
    offer((rows + 1) / 2, 1, span, 3072);
    offer((rows + 1) / 2, 1, 1, 3072);
    offer(rows, 1, 1, 3072);
  } else {
    int64_t rows = registerRows(layout.format, features);
    // A chunk of float input is too large for L2, and so comes from afar for every task.
    int64_t prefetch = layout.isQuantized() ? 0 : 1536;
    offer(rows, 1, span, prefetch);
    offer(rows, 1, span, 1536 - prefetch);
    offer(rows / 2, features.avx512 ? 2 : 1, span, prefetch);
    offer(layout.isQuantized() && features.avx512 ? 2 * rows : rows - 1, 1, span, prefetch);
    offer(rows, 1, span / 2, prefetch);
    offer(rows, 1, span * 2, prefetch);
  }
  return candidates.takeVector();
}

/// An expert has few rows, so even in a prompt its weights come from memory for the most part, as
/// those of a batch do.
SmallVector<plan::TasksAttr> groupedCandidates(MLIRContext *context, int64_t tokens,
                                               int64_t choices, int64_t panels,
                                               format::PanelLayout layout,
                                               format::CpuFeatures features) {
  int64_t rows = tallRows(tokens);
  if (!PanelProduct::isTall(layout.format, features, rows))
    rows = std::min(tokens, registerRows(layout.format, features));
  return matmulCandidates(context, rows, /*isBatch=*/true, choices * panels, layout, features);
}

plan::WorkAttr estimateMatmul(MLIRContext *context, int64_t tokens, int64_t panels,
                              format::PanelLayout layout, format::CpuFeatures features) {
  // Of one core that has the memory to itself. More cores share its bandwidth, which makes a step
  // of several tokens cheaper beside a step of one than this says.
  constexpr double bytesPerNanosecond = 22;
  bool hasDotProduct = layout.isQuantized()
                           ? features.vnni
                           : features.bf16 && layout.format.type == format::ElementType::BF16;
  double operationsPerNanosecond =
      (layout.isQuantized() ? 140 : 85) * (hasDotProduct ? 2 : 1) * (features.avx512 ? 2 : 1);
  int64_t bytes = panels * layout.panelBytes();
  int64_t operations =
      2 * tokens * panels * format::panelRows * layout.blockCount() * layout.blockDepth();
  // Arithmetic hides behind the reads for the most part.
  double nanoseconds = std::hypot(static_cast<double>(bytes) / bytesPerNanosecond,
                                  static_cast<double>(operations) / operationsPerNanosecond);
  return plan::WorkAttr::get(context, panels, bytes, operations, std::lround(nanoseconds), {});
}

plan::TasksAttr scheduleAttentionTasks(MLIRContext *context, int64_t tokens, int64_t groupSize,
                                       format::CpuFeatures features) {
  int64_t rows = registerRows({}, features);
  if (tokens > 1)
    return plan::TasksAttr::get(context, std::min(rows, tokens * groupSize), 1, /*span=*/256, 0);
  int64_t tiles = llvm::divideCeilSigned(groupSize, rows);
  return plan::TasksAttr::get(context, llvm::divideCeilSigned(groupSize, tiles), 1,
                              /*span=*/64, 0);
}

} // namespace diecast
