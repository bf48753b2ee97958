// Reads one line of `generate --prompts`.
#pragma once

#include "runtime/commands/Requests.h"

namespace diecast::runtime {

struct PromptLine {
  /// The line's own "id", to be echoed.
  std::optional<JsonText> id;
  /// A line that is refused leaves the others to go on.
  Result<Request> request;
};

/// The line's keys override `defaults`.
PromptLine readPromptLine(std::string_view text, const GenerationSettings &defaults);

} // namespace diecast::runtime
