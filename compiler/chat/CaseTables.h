// What Python's strings know of Unicode, as tables for the runtime.
#pragma once

#include "runtime/chat/Rendering.h"

namespace diecast::chat {

const UnicodeTables &pythonUnicodeTables();

} // namespace diecast::chat
