// Works out how a model writes reasoning and tool calls, from what its template renders.
#pragma once

#include "runtime/chat/Program.h"

#include "llvm/ADT/StringRef.h"

namespace diecast::chat {

/// `source` is the text of the program's template. A template that gives no format of calls, or
/// one that cannot be enforced, gets the generic one.
ReplyFormat findReplyFormat(const Program &program, llvm::StringRef source);

} // namespace diecast::chat
