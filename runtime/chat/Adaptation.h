// Rewrites the tools and the messages of OpenAI's API where a template would drop or refuse them.
#pragma once

#include "runtime/chat/ReplyFormat.h"
#include "runtime/chat/Value.h"

namespace diecast::chat {

/// `tools` is a list, or Absent if none are offered.
Value adaptMessages(const Value &messages, const Value &tools, const ReplyFormat &format);
/// The template's variable `tools`.
Value adaptTools(const Value &tools, const ReplyFormat &format);

} // namespace diecast::chat
