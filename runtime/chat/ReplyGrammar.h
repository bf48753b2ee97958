// The grammar of a reply, as a format of XGrammar's structural tags. It allows only what
// ReplyParser reads as it was meant.
#pragma once

#include "runtime/chat/ReplySyntax.h"
#include "runtime/chat/Tools.h"

#include <optional>

namespace diecast::chat {

struct ReplyLimits {
  /// The JSON of a format that the answer is held to, or empty for any text.
  std::string answer = {};
  std::optional<int64_t> reasoningTokens = {};
};

/// `tools` are those that the syntax was made for.
std::string describeGrammar(const ReplySyntax &syntax, const Tools &tools,
                            const ReplyLimits &limits);

} // namespace diecast::chat
