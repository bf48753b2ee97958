// Gives the template the variables that transformers does, and tokenizes what it writes.
#include "runtime/chat/Chat.h"

#include "runtime/chat/Adaptation.h"
#include "runtime/chat/Builtins.h"
#include "runtime/chat/Continuation.h"
#include "runtime/chat/Interpreter.h"
#include "runtime/chat/Json.h"
#include "runtime/chat/Scanner.h"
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
  return arguments;
}

/// Some arguments of transformers' apply_chat_template are its own, and never reach the template.
/// Those that would change the prompt and are not implemented are refused.
bool isVariable(const std::string &name, const Value &value) {
  if (isAmong("messages conversation conversations", name))
    fault(concat("no template argument may be called ", name, "; pass those as the conversation"));
  if (name == "chat_template" && value.isGiven())
    fault("the argument chat_template is not supported, since the template is compiled in; put it "
          "beside tokenizer.json as chat_template.jinja and compile the model again");
  if (isAmong("padding truncation max_length tokenizer_kwargs", name)) {
    if (value.isTrue())
      fault(concat("the argument ", name,
                   " is not supported, since a prompt is tokenized whole; leave it out"));
    return false;
  }
  // All but the first two only choose the form in which transformers returns the prompt.
  return !isAmong("chat_template continue_final_message tokenize return_dict return_tensors "
                  "return_assistant_tokens_mask",
                  name);
}

/// The field of the final message that is to be continued, or Absent.
Value findContinuedField(const Dict &arguments) {
  const Value *value = arguments.find("continue_final_message");
  if (!value || !value->isTrue())
    return {};
  return value->isText() ? *value : Value("content");
}

Prompt writePrompt(const Node &block, const Dict &variables) {
  Prompt prompt;
  size_t characters = 0;
  interpret(block, variables, [&](TextView text) {
    spendOnGrowth(characters, text.size());
    characters += text.size();
    // As with any text, spare room keeps the end of a turn from doubling the buffers.
    if (size_t size = prompt.text.size() + utf8Size(text); size > prompt.text.capacity()) {
      prompt.text.reserve(size + size / 64);
      prompt.quoted.reserve(size + size / 64);
    }
    for (char32_t character : text) {
      tokenizer::appendCharacter(prompt.text, plain(character));
      while (prompt.quoted.size() < prompt.text.size())
        prompt.quoted.push_back(character != plain(character));
    }
  });
  return prompt;
}

/// With `tools`, even if there are none, the messages are adapted to the template.
Result<Prompt> renderPrompt(const Program &program, const std::function<Value()> &getMessages,
                            const Options &options, const Tools *tools = nullptr) try {
  Rendering rendering(program.tables, options.maxSteps);
  Value messages = getMessages();
  if (messages.items().empty())
    fault("the conversation has no messages");

  Dict arguments = readArguments(options);
  if (tools) {
    Value offered = parseJson(tools->json);
    messages = adaptMessages(messages, offered, program.replyFormat);
    if (offered.isGiven())
      arguments.set("tools", adaptTools(offered, program.replyFormat));
  }
  std::optional<Continuation> continuation;
  if (Value field = findContinuedField(arguments); field.isGiven())
    continuation.emplace(messages, field);

  Dict variables = program.specialTokens;
  variables.set("messages", continuation ? continuation->markedMessages() : messages);
  variables.set("tools", Value::none());
  variables.set("documents", Value::none());
  variables.set("add_generation_prompt", options.addGenerationPrompt && !continuation);
  for (const auto &[name, value] : arguments.entries())
    if (isVariable(toUtf8(name.text()), value))
      variables.set(name, value);
  if (continuation && variables.find("add_generation_prompt")->isTrue())
    fault("continue_final_message continues the last message and add_generation_prompt starts a "
          "new one; set only one of them");
  bool usesTools = program.toolTemplate && !variables.find("tools")->is(Kind::None);

  Prompt prompt =
      writePrompt(usesTools ? *program.toolTemplate : program.defaultTemplate, variables);
  if (continuation) {
    prompt.text.resize(continuation->findEnd(prompt.text));
    prompt.quoted.resize(prompt.text.size());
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

/// Only the end of the prompt counts: what the template wrote last, and a message that is
/// continued.
ReplySyntax::Start findStart(const Prompt &prompt, const ReplyFormat &format, bool continues) {
  using Start = ReplySyntax::Start;
  if (format.reasoningOpen.empty())
    return continues ? Start::InAnswer : Start::BeforeAnswer;
  size_t end = prompt.text.size();
  if (continues)
    end = prompt.quoted.rfind('\0') + 1;
  std::string_view tail = prompt.text;
  tail.remove_prefix(std::string_view(prompt.quoted).substr(0, end).rfind('\1') + 1);
  size_t open = tail.rfind(format.reasoningOpen);
  if (open != nowhere && tail.find(format.reasoningClose, open) == nowhere)
    return Start::InReasoning;
  if (continues)
    return Start::InAnswer;
  return open != nowhere && trimEnd(tail).ends_with(format.reasoningClose) ? Start::BeforeAnswer
                                                                           : Start::BeforeReasoning;
}

void addMarkers(std::vector<SpecialToken> &markers, const Spellings &spellings,
                const tokenizer::Tokenizer &tokenizer) {
  tokenizer::StreamDecoder decoder(tokenizer);
  for (std::string markup : spellings) {
    std::ranges::replace(markup, idCharacter, '0');
    auto ids = tokenizer.encode(markup, {.addSpecialTokens = false});
    for (int32_t id : ids ? *ids : std::vector<int32_t>())
      if (std::string_view spelling = decoder.skippedSpelling(id);
          !spelling.empty() && std::ranges::count(markers, id, &SpecialToken::id) == 0)
        markers.push_back({id, std::string(spelling)});
  }
}

} // namespace

Result<Prompt> renderJson(const Program &program, std::string_view messagesJson,
                          const Options &options) {
  return renderPrompt(program, [&] { return readMessages(messagesJson); }, options);
}

bool continuesFinalMessage(const Options &options) try {
  return findContinuedField(readArguments(options)).isGiven();
} catch (const Fault &) {
  return false;
}

Result<Argument> Argument::parse(std::string_view assignment) {
  size_t equals = assignment.find('=');
  if (equals == 0 || equals == std::string_view::npos)
    return fail("the template argument '", assignment,
                "' must be NAME=VALUE, such as enable_thinking=false");
  return Argument{std::string(assignment.substr(0, equals)),
                  std::string(assignment.substr(equals + 1))};
}

Chat::Chat(std::shared_ptr<const Program> decoded, tokenizer::Tokenizer loaded)
    : program(std::move(decoded)), tokenizer(std::move(loaded)) {
  const ReplyFormat &format = program->replyFormat;
  addMarkers(reasoningMarkers, {format.reasoningOpen, format.reasoningClose, format.answerOpen},
             tokenizer);
  allMarkers = reasoningMarkers;
  const auto &[open, afterName, between, close, triggers, arguments] = format.calls;
  for (const Spellings &spellings : {open,
                                     afterName,
                                     between,
                                     close,
                                     {arguments.quote, arguments.keyOpen, arguments.keyClose,
                                      arguments.valueOpen, arguments.valueClose}})
    addMarkers(allMarkers, spellings, tokenizer);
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
  return renderJson(*program, messagesJson, options);
}

Result<std::vector<int32_t>> Chat::encode(std::span<const Message> messages,
                                          const Options &options) const {
  return tokenize(render(messages, options), options);
}

Result<std::vector<int32_t>> Chat::encode(std::string_view messagesJson,
                                          const Options &options) const {
  return tokenize(render(messagesJson, options), options);
}

Result<Turn> Chat::encodeTurn(std::string_view messagesJson, const Tools &tools,
                              const Options &options) const try {
  const ReplyFormat &format = program->replyFormat;
  auto prompt = renderPrompt(*program, [&] { return readMessages(messagesJson); }, options, &tools);
  DIECAST_TRY(prompt);
  ReplySyntax reply{.format = {program, &format},
                    .start = findStart(*prompt, format, continuesFinalMessage(options)),
                    .markers = tools.callable.empty() ? reasoningMarkers : allMarkers};
  for (const Tool &tool : tools.callable)
    reply.tools.push_back({tool.name, format.calls.arguments.isTagged()
                                          ? findParameterTypes(tool.parameters)
                                          : ParameterTypes()});
  auto ids = tokenize(std::move(prompt), options);
  DIECAST_TRY(ids);
  return Turn{std::move(*ids), std::move(reply)};
} catch (const Fault &caught) {
  return Error{caught.message};
}

Result<std::vector<int32_t>> Chat::tokenize(Result<Prompt> prompt, const Options &options) const {
  if (!prompt)
    return prompt.error();
  // The template writes its own BOS, if the model wants one.
  return tokenizer.encode(
      prompt->text,
      {.addSpecialTokens = false, .quoted = prompt->quoted, .mostTokens = options.mostTokens});
}

} // namespace diecast::chat
