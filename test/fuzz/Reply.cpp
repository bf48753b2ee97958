// Fuzzes the search for a template's format of replies, and the parser of replies in that format.
// An input is a reply, a zero byte and a template.
#include "compiler/chat/CompileChat.h"
#include "runtime/chat/Program.h"
#include "runtime/chat/ReplyGrammar.h"
#include "runtime/chat/ReplyParser.h"
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/JSON.h"

namespace diecast::fuzzing {

/// Each chunk has `size` bytes, and then the rest of its last character.
static std::string parseInChunks(const std::shared_ptr<const chat::ReplySyntax> &syntax,
                                 std::string_view text, size_t size) {
  chat::ReplyParser parser(syntax);
  std::string spelled;
  std::optional<chat::ReplyPiece::Kind> kind;
  do {
    size_t end = std::min(size, text.size());
    while (end < text.size() && (text[end] & 0xc0) == 0x80)
      ++end;
    for (const chat::ReplyPiece &piece : parser.push(text.substr(0, end), end == text.size())) {
      require(!piece.text.empty() && llvm::json::isUTF8(piece.text), "a piece is UTF-8");
      if (std::exchange(kind, piece.kind) != piece.kind)
        spelled += {'\0', static_cast<char>(piece.kind)};
      spelled += piece.text;
    }
    text.remove_prefix(end);
  } while (!text.empty());
  return spelled;
}

void fuzz(llvm::StringRef input) {
  auto [reply, source] = input.split('\0');
  auto blob = llvm::expectedToOptional(chat::compileTemplate(source));
  if (!blob || !llvm::json::isUTF8(reply))
    return;
  auto format = std::make_shared<chat::ReplyFormat>(chat::decodeProgram(*blob).replyFormat);
  const std::string schema =
      R"({"properties": {"a": {"type": "string"}, "b": {"enum": ["x", 1, null]}}})";
  chat::Tools tools{.callable = {{"f", schema}, {"f_g", schema}}};
  auto syntax = std::make_shared<chat::ReplySyntax>(format);
  syntax->markers = {{0, "<|end|>"}};
  for (const chat::Tool &tool : tools.callable)
    syntax->tools.push_back({tool.name, chat::findParameterTypes(schema)});

  using Start = chat::ReplySyntax::Start;
  for (Start start : {Start::BeforeAnswer, Start::BeforeReasoning, Start::InReasoning}) {
    syntax->start = start;
    require(llvm::expectedToOptional(llvm::json::parse(chat::describeGrammar(*syntax, tools, {})))
                .has_value(),
            "the grammar is JSON");
    std::string whole = parseInChunks(syntax, reply, reply.size());
    for (size_t size : {1, 5})
      require(parseInChunks(syntax, reply, size) == whole, "the cuts change nothing");
    if (format->reasoningOpen.empty())
      break;
  }
}

} // namespace diecast::fuzzing
