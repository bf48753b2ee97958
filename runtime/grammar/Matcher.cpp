// XGrammar's mask, less the tokens that would not reach the user as the grammar saw them.
#include "runtime/grammar/Matcher.h"

#include "runtime/grammar/Grammar.h"
#include "runtime/grammar/Limits.h"
#include "runtime/grammar/WorkLimit.h"

#include <xgrammar/matcher.h>

namespace diecast::grammar {

struct Matcher::Parser : xgrammar::GrammarMatcher {
  using GrammarMatcher::GrammarMatcher;
};

Matcher::Matcher(std::shared_ptr<const Grammar> grammar) : grammar(std::move(grammar)) {}
Matcher::~Matcher() = default;

template <typename Call>
Status Matcher::withParser(const Call &call) {
  return caught([&] {
    WorkLimit limit("matching one token", mostMaskSeconds, mostMaskBytes);
    return limit.interruptibly([&] {
      if (!parser)
        parser = std::make_unique<Parser>(grammar->compiled);
      call();
      return std::monostate();
    });
  });
}

Status Matcher::fill(std::span<uint32_t> mask) {
  const TokenSet &ordinary = grammar->vocabulary->ordinary[static_cast<size_t>(states.back())];
  auto words = static_cast<int64_t>(ordinary.size());
  DLTensor tensor{mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
  DIECAST_TRY(withParser([&] { parser->FillNextTokenBitmask(&tensor); }));

  std::vector<int32_t> markers;
  if (states.back() == Utf8State::Whole)
    std::ranges::copy_if(grammar->markerIds, std::back_inserter(markers),
                         [&](int32_t id) { return hasToken(mask, id); });
  for (size_t word = 0; word < ordinary.size(); ++word)
    mask[word] &= ordinary[word];
  std::ranges::fill(mask.subspan(words), 0);
  for (int32_t id : markers)
    addToken(mask, id);
  return ok();
}

Status Matcher::accept(int32_t id) {
  Utf8State next = stateAfter(states.back(), grammar->vocabulary->spellings[id]);
  DIECAST_TRY(withParser([&] {
    if (next == Utf8State::Invalid || !parser->AcceptToken(id))
      refuse("token ", id, " was drawn though the constraint forbids it");
  }));
  states.push_back(next);
  return ok();
}

void Matcher::rollBack(size_t count) {
  if (count == 0)
    return;
  parser->Rollback(static_cast<int>(count));
  states.resize(states.size() - count);
}

} // namespace diecast::grammar
