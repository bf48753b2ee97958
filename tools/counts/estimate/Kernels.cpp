// Prices lone kernels of other engines under trial constants, for the fit.

#include "compiler/backend/Backend.h"
#include "compiler/support/Failure.h"
#include "passes/h100/schedule/Fit.h"
#include "passes/h100/schedule/Schedules.h"
#include "tools/counts/estimate/Estimate.h"
#include "tools/counts/estimate/StepClock.h"

namespace diecast::estimates {
namespace {

constexpr std::pair<llvm::StringLiteral, double card::Fitted::*> fittedFields[] = {
    {"bytesPerSecond", &card::Fitted::bytesPerSecond},
    {"cacheBytesPerSecond", &card::Fitted::cacheBytesPerSecond},
    {"operationsPerSecond", &card::Fitted::operationsPerSecond},
    {"e4m3Speedup", &card::Fitted::e4m3Speedup},
    {"sumsPerClock", &card::Fitted::sumsPerClock},
    {"overlap", &card::Fitted::overlap},
    {"itemSeconds", &card::Fitted::itemSeconds},
    {"softmaxFactor", &card::Fitted::softmaxFactor}};

struct Trial : card::Fitted {};

bool fromJSON(const llvm::json::Value &value, Trial &trial, llvm::json::Path path) {
  llvm::json::ObjectMapper fields(value, path);
  return fields && llvm::all_of(fittedFields, [&](const auto &field) {
           return fields.mapOptional(field.first, trial.*field.second);
         });
}

/// A matmul has "tokens", "rows" and "depth". Attention has "sequences", "tokens" and "positions"
/// of each, "kv_heads", "group" and "head_size".
struct LoneKernel {
  bool isAttention = false;
  /// Of a matmul's operands, or of attention's cache.
  bool isE4M3 = false;
  int64_t tokens = 1, rows = 1, depth = 1;
  int64_t sequences = 1, positions = 1, kvHeads = 1, group = 1, headSize = 1;
};

bool fromJSON(const llvm::json::Value &value, LoneKernel &kernel, llvm::json::Path path) {
  llvm::json::ObjectMapper fields(value, path);
  auto size = [&](llvm::StringLiteral name, int64_t &field, int64_t least = 1) {
    if (!fields.map(name, field))
      return false;
    if (field < least)
      path.field(name).report("too small");
    return field >= least;
  };
  if (!fields || !fields.map("e4m3", kernel.isE4M3) || !size("tokens", kernel.tokens))
    return false;
  kernel.isAttention = value.getAsObject()->get("positions") != nullptr;
  if (!kernel.isAttention)
    return size("rows", kernel.rows) && size("depth", kernel.depth);
  return size("sequences", kernel.sequences) &&
         size("positions", kernel.positions, kernel.tokens) && size("kv_heads", kernel.kvHeads) &&
         size("group", kernel.group) && size("head_size", kernel.headSize);
}

using Price = std::function<double(const card::Fitted &)>;

/// The tiles that a library of kernels has, which are many more than Diecast's.
std::vector<tile::SwappedScheduleAttr> libraryTiles(mlir::MLIRContext *context,
                                                    const MatmulShape &shape, int64_t mostSplits) {
  int64_t depth = shape.hasE4M3Input ? format::recordDepth : tile::swizzleColumns;
  // An e4m3 kernel holds its sums twice.
  int64_t widest = shape.hasE4M3Input ? 192 : 256;
  std::vector<tile::SwappedScheduleAttr> schedules;
  for (int64_t rows : {64, 128})
    for (int64_t columns = 16; columns <= std::min(widest, shape.tokens + 15); columns += 16) {
      int64_t stages = tileBytesLimit / shape.stageBytes(rows, columns, depth);
      auto add = [&](int64_t splits, int64_t cluster) {
        schedules.push_back(tile::SwappedScheduleAttr::get(context, rows, columns, depth, stages,
                                                           splits, cluster, card::smCount, false));
      };
      for (int64_t cluster : {1, 2, 4})
        add(1, cluster);
      for (int64_t splits = 2; splits <= mostSplits; splits *= 2)
        add(splits, 1);
    }
  return schedules;
}

/// The published timings do not name their tiles, so a matmul is priced with the best of those. In
/// 16 bits either operand may be wgmma's first. In e4m3 the input is, there is no split-K, and a
/// kernel before it rounds the input.
Price priceMatmul(mlir::MLIRContext *context, const LoneKernel &kernel) {
  auto shapeOf = [&](int64_t firstRows, int64_t secondRows) {
    MatmulShape shape{secondRows, kernel.depth, {firstRows}, /*hasPartners=*/false};
    shape.hasE4M3Input = kernel.isE4M3;
    shape.recordBytes = kernel.isE4M3 ? format::recordRows * format::recordDepth : 0;
    shape.bytes = (firstRows + secondRows) * kernel.depth * (kernel.isE4M3 ? 1 : 2) +
                  firstRows * secondRows * 2;
    return shape;
  };
  std::vector<std::pair<MatmulShape, std::vector<tile::SwappedScheduleAttr>>> forms;
  for (const MatmulShape &shape :
       {shapeOf(kernel.tokens, kernel.rows), shapeOf(kernel.rows, kernel.tokens)})
    if (forms.empty() || !kernel.isE4M3)
      forms.emplace_back(shape, libraryTiles(context, shape, kernel.isE4M3 ? 1 : 4));
  int64_t roundedBytes = kernel.isE4M3 ? 3 * kernel.tokens * kernel.depth : 0;
  return [=](const card::Fitted &card) {
    double best = std::numeric_limits<double>::infinity();
    for (const auto &[shape, schedules] : forms)
      for (tile::SwappedScheduleAttr schedule : schedules)
        best = std::min(best, estimate(shape, schedule, card::smCount, card).seconds);
    return best + estimateCopy(1, roundedBytes, card).seconds;
  };
}

/// With Diecast's schedule and work list, and a kernel before it that appends to the cache.
Price priceAttention(mlir::MLIRContext *context, const LoneKernel &kernel) {
  AttentionShape shape{kernel.tokens, kernel.positions, kernel.kvHeads,
                       kernel.group,  kernel.headSize,  kernel.sequences};
  shape.isSmallBatch = kernel.tokens == 1;
  shape.hasE4M3Cache = kernel.isE4M3;
  tile::AttentionScheduleAttr schedule = attentionCandidates(context, shape, card::smCount).front();
  runtime::Step step;
  step.segments.assign(kernel.sequences, {.position = kernel.positions - kernel.tokens,
                                          .ids = std::vector<int32_t>(kernel.tokens)});
  DealtItems items =
      dealItems({.kvHeads = kernel.kvHeads,
                 .groupSize = kernel.group,
                 .tileQueries = schedule.getQueries(),
                 .rangePages = schedule.getKeys() / format::pageSize,
                 .leastRanges = schedule.getLeastIterations(),
                 .mostSplits = schedule.getSplits(),
                 .workers = card::smCount * shape.residentBlocks(schedule.getQueries())},
                step);
  int64_t appended = 8 * kernel.sequences * kernel.tokens * kernel.kvHeads * kernel.headSize;
  return [=](const card::Fitted &card) {
    return attentionSeconds(shape, schedule, items, card::smCount, card) +
           estimateCopy(1, appended, card).seconds;
  };
}

} // namespace

Answer priceKernels(const llvm::json::Value &question) {
  std::vector<LoneKernel> kernels;
  std::vector<Trial> trials;
  llvm::json::Path::Root root("question");
  if (llvm::json::ObjectMapper fields(question, root);
      !fields || !fields.map("kernels", kernels) || !fields.map("cards", trials))
    return root.getError();
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  loadDialects(context);
  llvm::json::Array seconds;
  for (const LoneKernel &kernel : kernels) {
    Price price = (kernel.isAttention ? priceAttention : priceMatmul)(&context, kernel);
    seconds.push_back(llvm::json::Array(llvm::map_to_vector(trials, price)));
  }
  llvm::json::Object constants;
  for (auto [name, field] : fittedFields)
    constants[name] = card::Fitted().*field;
  return llvm::json::Object{{"constants", std::move(constants)}, {"seconds", std::move(seconds)}};
}

} // namespace diecast::estimates
