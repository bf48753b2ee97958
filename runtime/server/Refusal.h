// Errors, as OpenAI and Anthropic spell them.
#pragma once

#include "runtime/server/Http.h"

namespace diecast::server {

/// As OpenAI spells it. `parameter` and `code` are null where they are empty.
HttpResponse refusal(int status, std::string_view message, std::string_view parameter = {},
                     std::string_view code = {});
HttpResponse refuseWhileDraining();
/// With the code and the words that clients look for, to shorten a conversation and try again.
HttpResponse refuseLongPrompt(std::string_view message);
/// Spells a refusal again. Any other response stays as it is.
HttpResponse inAnthropicForm(HttpResponse response);

} // namespace diecast::server
