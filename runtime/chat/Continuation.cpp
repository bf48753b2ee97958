// Marks the end of the final message, and finds it again in the prompt.
#include "runtime/chat/Continuation.h"

#include "runtime/support/Text.h"
#include "runtime/tokenizer/Unicode.h"

#include <algorithm>
#include <cstring>

namespace diecast::chat {
namespace {

/// Spelled as in transformers, since a template could look at it. Its space shows whether the
/// template trims the message.
constexpr std::string_view endMarker = "CONTINUE_FINAL_MESSAGE_TAG ";

} // namespace

Continuation::Continuation(const Value &messages, const Value &field) {
  List list = messages.items();
  Value &last = list.back();
  const Value *content = last.dict().find(field);
  List parts = content && content->is(Kind::List) ? content->items() : List();
  auto part = std::find_if(parts.rbegin(), parts.rend(), [&](const Value &candidate) {
    return memberOf(candidate, "text").isText();
  });
  if (part != parts.rend()) {
    *part = markText(*part, "text");
    last = withEntry(last, field, std::move(parts));
  } else if (memberOf(last, field).isText()) {
    last = markText(last, field);
  } else {
    fault(concat("continue_final_message is set, but the final message has no text under '",
                 toUtf8(TextView(field.text()).substr(0, 100)),
                 "'; set it to true to continue the content, or to false"));
  }
  marked = std::move(list);
}

Value Continuation::markText(const Value &holder, const Value &key) {
  continuedText = *holder.dict().find(key);
  Text text;
  append(text, continuedText.text());
  append(text, endMarker, quotedMark);
  return withEntry(holder, key, std::move(text));
}

size_t Continuation::findEnd(std::string_view prompt) const {
  std::string text = toUtf8(strip(continuedText.text(), Ends::Both));
  size_t end = prompt.rfind(endMarker.substr(0, endMarker.size() - 1));
  // Unlike string_view::find, memmem takes linear time on any text.
  if (end == nowhere || !memmem(prompt.data(), prompt.size(), text.data(), text.size()))
    fault("continue_final_message is set, but the chat template does not write the final message "
          "as it is; leave out what the template drops or changes");
  if (prompt.substr(end).starts_with(endMarker))
    return end;
  while (end > 0) {
    tokenizer::Character last = tokenizer::lastCharacter(prompt.substr(0, end));
    if (!isSpace(last.value))
      break;
    end -= last.size;
  }
  return end;
}

} // namespace diecast::chat
