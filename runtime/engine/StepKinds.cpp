// The policy that keeps a sequence's bits independent of the load where the kernels alone do not.
#include "runtime/engine/StepKinds.h"

#include <algorithm>
#include <functional>

namespace diecast::runtime {

static const format::Entry &smallestFor(const std::vector<const format::Entry *> &entries,
                                        int64_t tokens) {
  return **std::find_if(entries.begin(), entries.end() - 1,
                        [&](const format::Entry *entry) { return entry->tokens >= tokens; });
}

const format::Entry &StepKind::entryFor(int64_t tokens) const {
  return smallestFor(entries, tokens);
}

const format::Entry &StepKind::verifierFor(int64_t tokens) const {
  return smallestFor(verifiers, tokens);
}

static std::vector<const format::Entry *> entriesThat(const format::Plan &plan, auto property) {
  std::vector<const format::Entry *> entries;
  for (const format::Entry &entry : plan.entries)
    if (std::invoke(property, entry))
      entries.push_back(&entry);
  return entries;
}

StepKind drafterKindOf(const format::Plan &plan) {
  return {entriesThat(plan, &format::Entry::proposes)};
}

static StepKind kindOf(const format::Plan &plan, bool scores,
                       std::optional<uint32_t> sumOrder = {}) {
  auto belongs = [&](const format::Entry &entry) {
    return entry.drafts == 0 && entry.scores == scores &&
           entry.sumOrder == sumOrder.value_or(entry.sumOrder);
  };
  return {.entries = entriesThat(plan, belongs), .hasFixedSplits = sumOrder.has_value()};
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
  std::vector<const format::Entry *> verifiers = entriesThat(plan, &format::Entry::verifies);
  if (kernelsAreInvariant(plan) || (verifiers.empty() && (!isBatchInvariant || slots == 1))) {
    all.verifiers = verifiers;
    return {all, kindOf(plan, /*scores=*/true)};
  }

  // A lone sequence's prompt is cut in one way only.
  std::optional<uint32_t> promptOrder = slots == 1 ? std::nullopt : std::optional(largest.sumOrder);
  StepKind prompts = kindOf(plan, /*scores=*/false, promptOrder);
  StepKind scoring = kindOf(plan, /*scores=*/true, promptOrder);
  // Mixing is worth an entry that is somewhat too large for the batch. The partial results of
  // attention have room for a generated token in each slot.
  if (verifiers.empty() && prompts.entries.front()->tokens <= 2 * slots) {
    prompts.generatedTokens = slots;
    return {prompts, scoring};
  }
  StepKind generated = kindOf(plan, /*scores=*/false, all.entryFor(slots).sumOrder);
  if (!verifiers.empty())
    generated.entries = generated.verifiers = {verifiers.back()};
  generated.takesPrompts = false;
  generated.generatedTokens = slots;
  prompts.generatedTokens = 0;
  return {prompts, generated, scoring};
}

} // namespace diecast::runtime
