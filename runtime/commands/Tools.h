// Tools and their calls as OpenAI's chat API spells them, for the server and for a line of
// --prompts.
#pragma once

#include "runtime/chat/ReplyParser.h"
#include "runtime/chat/Tools.h"
#include "runtime/commands/JsonView.h"
#include "runtime/support/Result.h"

#include <optional>

namespace diecast::runtime {

/// Whether `readTools` reads this member.
bool isToolKey(std::string_view key);
/// After a failure, `faultyKey` is the member of the request to blame.
Result<chat::Tools> readTools(JsonView request, std::string &faultyKey);

/// The prefix and 24 random hexadecimal digits.
std::string randomId(std::string_view prefix);
/// Each call gets a new id. `firstIndex` numbers them, as the chunks of a stream do.
JsonText spellCalls(const std::vector<chat::ReplyMessage::Call> &calls,
                    std::optional<size_t> firstIndex = {});

} // namespace diecast::runtime
