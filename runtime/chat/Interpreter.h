// Runs a parsed template.
#pragma once

#include "runtime/chat/Program.h"

namespace diecast::chat {

/// Needs a Rendering. Throws a Fault with the template's line.
Text interpret(const Node &block, const Dict &variables);

} // namespace diecast::chat
