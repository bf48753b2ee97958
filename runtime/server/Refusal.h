// Errors, as OpenAI and Anthropic spell them.
#pragma once

#include "runtime/server/Http.h"

namespace diecast::server {

/// The code for a prompt that is too long, which clients look for.
constexpr std::string_view contextLengthExceeded = "context_length_exceeded";

/// As OpenAI spells it. `parameter` and `code` are null where they are empty.
HttpResponse refusal(int status, std::string_view message, std::string_view parameter = {},
                     std::string_view code = {});
HttpResponse refuseWhileDraining();
/// Spells a refusal again. Any other response stays as it is.
HttpResponse inAnthropicForm(HttpResponse response);

} // namespace diecast::server
