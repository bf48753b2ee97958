// The policy that keeps a sequence's bits independent of the load where the kernels alone do not.
#include "runtime/engine/StepKinds.h"

#include <algorithm>

namespace diecast::runtime {

const format::Entry &StepKind::entryFor(int64_t tokens) const {
  return **std::find_if(entries.begin(), entries.end() - 1,
                        [&](const format::Entry *entry) { return entry->tokens >= tokens; });
}

static StepKind kindOf(const format::Plan &plan, bool scores,
                       std::optional<uint32_t> sumOrder = {}) {
  StepKind kind{.entries = {}, .hasFixedSplits = sumOrder.has_value()};
  for (const format::Entry &entry : plan.entries)
    if (entry.scores == scores && entry.sumOrder == sumOrder.value_or(entry.sumOrder))
      kind.entries.push_back(&entry);
  return kind;
}

static bool kernelsAreInvariant(const format::Plan &plan) {
  return std::ranges::all_of(plan.entries, [](auto &entry) { return entry.sumOrder == 0; }) &&
         std::ranges::all_of(plan.buffers, [](const format::Buffer &buffer) {
           return !buffer.workList || buffer.workList->foldsRanges ||
                  buffer.workList->mostSplits == 1;
         });
}

std::vector<StepKind> stepKindsOf(const format::Plan &plan, bool isBatchInvariant) {
  StepKind all = kindOf(plan, /*scores=*/false);
  const format::Entry &largest = *all.entries.back();
  int64_t slots = largest.sequences;
  if (!isBatchInvariant || slots == 1 || kernelsAreInvariant(plan))
    return {all, kindOf(plan, /*scores=*/true)};

  StepKind prompts = kindOf(plan, /*scores=*/false, largest.sumOrder);
  StepKind scoring = kindOf(plan, /*scores=*/true, largest.sumOrder);
  // Mixing is worth an entry that is somewhat too large for the batch. The partial results of
  // attention have room for a generated token in each slot.
  if (prompts.entries.front()->tokens <= 2 * slots) {
    prompts.generatedTokens = slots;
    return {prompts, scoring};
  }
  StepKind generated = kindOf(plan, /*scores=*/false, all.entryFor(slots).sumOrder);
  generated.takesPrompts = false;
  generated.generatedTokens = slots;
  prompts.generatedTokens = 0;
  return {prompts, generated, scoring};
}

} // namespace diecast::runtime
