// What generate and chat share: starting a completion, and the closing line on how fast it came.
#pragma once

#include "runtime/commands/Requests.h"

#include <chrono>
#include <set>

namespace diecast::runtime {

class Answers {
public:
  explicit Answers(Session &session) : session(session) {}

  /// Prints the defaults and the seed that the request is given.
  Result<Completion> start(CheckedRequest request);
  /// Updates the completion, and counts what is new in it.
  void update(Completion &completion);
  /// Prints the totals since the last such line.
  Status noteTotals();

private:
  using Clock = std::chrono::steady_clock;

  struct Totals {
    size_t promptTokens = 0;
    size_t cachedTokens = 0;
    size_t newTokens = 0;
    size_t draftedTokens = 0;
    size_t acceptedTokens = 0;
    std::optional<Clock::time_point> start;
    Clock::time_point firstToken, lastToken;
  };

  void noteOnce(const std::string &text);

  Session &session;
  std::set<std::string> noted;
  Totals totals;
};

} // namespace diecast::runtime
