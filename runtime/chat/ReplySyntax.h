// What one reply may hold: the model's format, narrowed by the prompt and the tools of its request.
#pragma once

#include "runtime/chat/ParameterTypes.h"
#include "runtime/chat/ReplyFormat.h"

#include <memory>

namespace diecast::chat {

struct SpecialToken {
  int32_t id = 0;
  std::string spelling;
};

struct ReplySyntax {
  /// Where the prompt leaves the model.
  enum class Start : uint8_t { BeforeReasoning, InReasoning, BeforeAnswer, InAnswer };

  struct Callable {
    std::string name;
    /// Only if arguments are tagged.
    ParameterTypes parameters = {};
  };

  std::shared_ptr<const ReplyFormat> format;
  Start start = Start::BeforeAnswer;
  std::vector<Callable> tools = {};
  /// The special tokens in the markup that the reply may have. The parser must see their spellings.
  std::vector<SpecialToken> markers = {};
  /// Whether a grammar holds the answer, which then has no markup in it and no call after it.
  bool isAnswerConstrained = false;
  /// Whether those markers are left out of the text where they are no part of the markup.
  bool skipsSpecialTokens = true;

  bool mayReason() const { return start <= Start::InReasoning; }
};

} // namespace diecast::chat
