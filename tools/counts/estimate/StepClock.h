// Prices any step of a compiled model with the cost model.
#pragma once

#include "passes/h100/schedule/Cost.h"
#include "runtime/engine/Step.h"

#include "llvm/Support/JSON.h"

namespace diecast::estimates {

/// The work list that the runner would upload.
DealtItems dealItems(const format::WorkListShape &shape, const runtime::Step &step);

/// The launches of an entry that have one price, such as those of all layers.
struct LaunchGroup {
  enum Kind : uint8_t { Matmul, Attention, Other };
  Kind kind = Other;
  int64_t launches = 0;
  /// Without `card::launchSeconds`.
  std::function<double(const runtime::Step &)> work;

  double secondsOfOne(const runtime::Step &step) const { return work(step) + card::launchSeconds; }
};

struct PricedEntry {
  std::vector<LaunchGroup> groups;
  /// The index of each launch's group.
  std::vector<size_t> groupOf;
  std::vector<std::string> kernels;
};

class StepClock {
public:
  /// From the "module", "context" and "sms" of a question.
  llvm::Error load(const llvm::json::Value &question);

  /// `entry` is one of the plan's.
  const PricedEntry &pricesOf(const format::Entry &entry) const {
    return entries[&entry - plan.entries.data()];
  }

  format::Plan plan;
  int64_t context = 0;

private:
  LaunchGroup groupFor(plan::WorkAttr work, mlir::Operation *op, const format::Entry &entry,
                       const format::Launch &launch) const;

  mlir::MLIRContext attributes{mlir::MLIRContext::Threading::DISABLED};
  int64_t smCount = 0;
  int64_t gpus = 1;
  std::vector<PricedEntry> entries;
};

} // namespace diecast::estimates
