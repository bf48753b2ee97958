// Cuts a template into tokens, as Jinja does with trim_blocks and lstrip_blocks.
#pragma once

#include "runtime/chat/Value.h"

namespace diecast::chat {

struct Token {
  enum class Type : uint8_t {
    /// Text between tags.
    Data,
    /// A string or a number.
    Literal,
    Name,
    /// An operator, a bracket, or one of {{, }}, {% and %}.
    Symbol,
    End,
  };

  Type type;
  uint32_t line;
  std::string spelling = {};
  Value value = {};
};

/// Throws a Fault with the line.
[[noreturn]] void refuseAt(uint32_t line, const std::string &reason);

/// `source` is valid UTF-8 whose line breaks are all \n. The last token is End.
std::vector<Token> lexTemplate(std::string_view source);

} // namespace diecast::chat
