// Gives the template the variables that transformers does, and tokenizes what it writes.
#include "runtime/chat/Chat.h"

#include "runtime/chat/Interpreter.h"
#include "runtime/chat/Json.h"
#include "runtime/support/Text.h"
#include "runtime/tokenizer/Unicode.h"

#include <functional>

namespace diecast::chat {
namespace {

Value quote(std::string_view text, const std::string &what) {
  if (size_t valid = tokenizer::validPrefixSize(text); valid < text.size())
    fault(concat(what, " is not valid UTF-8 at byte ", valid,
                 "; convert it, for example with iconv"));
  return toText(text, quotedMark);
}

Value readMessages(std::span<const Message> messages) {
  List list;
  for (const Message &message : messages) {
    std::string what = concat("message ", list.size() + 1);
    Dict entries;
    entries.set("role", quote(message.role, what));
    entries.set("content", quote(message.content, what));
    list.emplace_back(std::move(entries));
  }
  return list;
}

Value readMessages(std::string_view json) {
  Value messages = parseJson(json);
  if (!messages.is(Kind::List) ||
      !std::ranges::all_of(messages.items(), [](const Value &item) { return item.is(Kind::Dict); }))
    fault("the messages must be a JSON list of objects");
  return messages;
}

Dict readArguments(const Options &options) {
  Dict arguments;
  if (!options.argumentsJson.empty()) {
    Value object = parseJson(options.argumentsJson);
    if (!object.is(Kind::Dict))
      fault("the template's arguments must be a JSON object");
    arguments = object.dict();
  }
  for (const Argument &argument : options.arguments) {
    Value value = parseJson(argument.value);
    if (value.is(Kind::Absent))
      value = quote(argument.value, "the template argument " + argument.name);
    arguments.set(quote(argument.name, "the name of a template argument"), value);
  }
  if (arguments.find("messages"))
    fault("no template argument may be called messages; pass those as the conversation");
  return arguments;
}

Result<Prompt> renderPrompt(const Program &program, const std::function<Value()> &getMessages,
                            const Options &options) try {
  Rendering rendering(program.tables, options.maxSteps);
  Value messages = getMessages();
  if (messages.items().empty())
    fault("the conversation has no messages");

  Dict variables = program.specialTokens;
  variables.set("messages", messages);
  variables.set("tools", Value::none());
  variables.set("documents", Value::none());
  variables.set("add_generation_prompt", options.addGenerationPrompt);
  for (Dict arguments = readArguments(options); const auto &[name, value] : arguments.entries())
    variables.set(name, value);
  bool usesTools = program.toolTemplate && !variables.find("tools")->is(Kind::None);

  Prompt prompt;
  for (char32_t character :
       interpret(usesTools ? *program.toolTemplate : program.defaultTemplate, variables)) {
    tokenizer::appendCharacter(prompt.text, plain(character));
    prompt.quoted.resize(prompt.text.size(), character != plain(character));
  }
  return prompt;
} catch (const Fault &caught) {
  if (caught.raised)
    return fail("the chat template refuses the conversation: ", caught.message);
  if (caught.line > 0)
    return fail("line ", caught.line,
                " of the chat template cannot render the conversation: ", caught.message);
  return Error{caught.message};
}

} // namespace

Result<Argument> Argument::parse(std::string_view assignment) {
  size_t equals = assignment.find('=');
  if (equals == 0 || equals == std::string_view::npos)
    return fail("the template argument '", assignment,
                "' must be NAME=VALUE, such as enable_thinking=false");
  return Argument{std::string(assignment.substr(0, equals)),
                  std::string(assignment.substr(equals + 1))};
}

Result<Chat> Chat::load(std::span<const uint8_t> blob, tokenizer::Tokenizer tokenizer) {
  if (blob.empty())
    return Error{"the model has no chat template; give it plain text to continue, or put a "
                 "chat_template.jinja beside its tokenizer.json and compile it again"};
  return Chat(std::make_shared<Program>(decodeProgram(blob)), std::move(tokenizer));
}

Result<Prompt> Chat::render(std::span<const Message> messages, const Options &options) const {
  return renderPrompt(*program, [&] { return readMessages(messages); }, options);
}

Result<Prompt> Chat::render(std::string_view messagesJson, const Options &options) const {
  return renderPrompt(*program, [&] { return readMessages(messagesJson); }, options);
}

Result<std::vector<int32_t>> Chat::encode(std::span<const Message> messages,
                                          const Options &options) const {
  return tokenize(render(messages, options));
}

Result<std::vector<int32_t>> Chat::encode(std::string_view messagesJson,
                                          const Options &options) const {
  return tokenize(render(messagesJson, options));
}

Result<std::vector<int32_t>> Chat::tokenize(Result<Prompt> prompt) const {
  if (!prompt)
    return prompt.error();
  // The template writes its own BOS, if the model wants one.
  return tokenizer.encode(prompt->text, {.addSpecialTokens = false, .quoted = prompt->quoted});
}

} // namespace diecast::chat
