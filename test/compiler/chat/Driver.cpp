// Lets the Python tests drive chat templates: chat-driver FOLDER compiles the folder's tokenizer
// and template and prints the latter's identity, then answers one JSON request for each line of
// input.

#include "compiler/chat/CompileChat.h"
#include "compiler/tokenizer/CompileTokenizer.h"
#include "runtime/chat/Chat.h"
#include "runtime/chat/ReplyGrammar.h"
#include "runtime/chat/ReplyParser.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

#include <iostream>

using namespace diecast;
namespace json = llvm::json;

/// `messages` is JSON text, or else pairs of a role and a content in hexadecimal.
static json::Object converse(const chat::Chat &chat, const json::Object &request) {
  std::vector<chat::Argument> arguments;
  for (const json::Value &assignment : *request.getArray("assignments")) {
    auto argument = chat::Argument::parse(*assignment.getAsString());
    if (!argument)
      return json::Object{{"error", argument.error().message}};
    arguments.push_back(*argument);
  }
  chat::Options options = {arguments, *request.getString("arguments"),
                           *request.getBoolean("prompt")};
  options.mostTokens = request.getInteger("most").value_or(-1);
  auto answer = [&](const auto &messages) {
    auto ids = chat.encode(messages, options);
    if (!ids)
      return json::Object{{"error", ids.error().message}};
    return json::Object{{"text", chat.render(messages, options)->text}, {"ids", *ids}};
  };
  if (auto text = request.getString("messages"))
    return answer(std::string_view(*text));
  std::vector<chat::Message> messages;
  for (const json::Value &pair : *request.getArray("messages"))
    messages.push_back({pair.getAsArray()->front().getAsString()->str(),
                        llvm::fromHex(*pair.getAsArray()->back().getAsString())});
  return answer(messages);
}

static json::Object parseReply(const chat::ReplySyntax &syntax, const json::Array &chunks) {
  chat::ReplyParser parser(std::make_shared<chat::ReplySyntax>(syntax));
  std::vector<chat::ReplyPiece> pieces;
  for (const json::Value &chunk : chunks)
    llvm::append_range(pieces, parser.push(*chunk.getAsString(), &chunk == &chunks.back()));
  chat::ReplyMessage message(std::move(pieces));
  json::Array calls;
  for (const auto &[name, arguments] : message.calls)
    calls.push_back(json::Array{name, arguments});
  return json::Object{{"reasoning", message.reasoning},
                      {"content", message.content},
                      {"calls", std::move(calls)},
                      {"whole", parser.hasWholeCalls()}};
}

/// `tools` is JSON text, and `schemas` has the text of each one's by name. Each of `replies` is a
/// list of chunks.
static json::Object takeTurn(const chat::Chat &chat, const tokenizer::Tokenizer &tokenizer,
                             const json::Object &request) {
  chat::Tools tools{.json = request.getString("tools")->str(),
                    .requiresCall = *request.getBoolean("required")};
  for (const auto &[name, schema] : *request.getObject("schemas"))
    tools.callable.push_back({name.str(), schema.getAsString()->str()});
  auto turn = chat.encodeTurn(*request.getString("messages"), tools,
                              {.argumentsJson = *request.getString("arguments")});
  if (!turn)
    return json::Object{{"error", turn.error().message}};
  json::Array replies, markers;
  for (const json::Value &chunks : *request.getArray("replies"))
    replies.push_back(parseReply(turn->reply, *chunks.getAsArray()));
  for (const chat::SpecialToken &marker : turn->reply.markers)
    markers.push_back(marker.spelling);
  return json::Object{{"text", tokenizer.decode(turn->ids, {.skipSpecialTokens = false})},
                      {"ids", turn->ids},
                      {"generic", turn->reply.format->isGeneric},
                      {"markers", std::move(markers)},
                      {"grammar", chat::describeGrammar(turn->reply, tools, {})},
                      {"replies", std::move(replies)}};
}

/// A request may bring a template of its own.
static json::Object answerRequest(std::vector<uint8_t> blob, const tokenizer::Tokenizer &tokenizer,
                                  const json::Object &request) {
  if (auto source = request.getString("template"))
    if (auto error = chat::compileTemplate(*source).moveInto(blob))
      return json::Object{{"refusal", llvm::toString(std::move(error))}};
  auto chat = chat::Chat::load(blob, tokenizer);
  if (!chat)
    return json::Object{{"error", chat.error().message}};
  return request.get("replies") ? takeTurn(*chat, tokenizer, request) : converse(*chat, request);
}

int main(int argc, char **argv) {
  llvm::ExitOnError exitOnError;
  if (argc != 2)
    return 2;
  tokenizer::CompiledTokenizer vocabulary = exitOnError(tokenizer::compileTokenizer(argv[1]));
  chat::CompiledChat compiled = exitOnError(chat::compileChat(argv[1]));
  auto tokenizer = tokenizer::Tokenizer::load(vocabulary.blob);
  llvm::outs() << json::Object{{"identity", compiled.identity}} << "\n";

  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    json::Value request = exitOnError(json::parse(line));
    llvm::outs() << answerRequest(compiled.blob, *tokenizer, *request.getAsObject()) << "\n";
  }
  return 0;
}
