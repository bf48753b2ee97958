// The template renders short conversations whose texts are known, and what it writes between those
// texts is the markup. The tables add what templates do not show.
#include "compiler/chat/FindReplyFormat.h"

#include "runtime/chat/ArgumentReader.h"
#include "runtime/chat/Chat.h"
#include "runtime/support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

namespace diecast::chat {
namespace {

using llvm::StringRef;
constexpr size_t notFound = StringRef::npos;

/// The syntaxes that XGrammar can hold to a schema.
const ArgumentSyntax argumentSyntaxes[] = {
    {.style = "json"},
    {.style = "gemma", .quote = R"(<|"|>)"},
    {"qwen_xml", "", "<parameter=", ">", "", "</parameter>", "\n"},
    {"qwen_xml", "", "<parameter=", ">", "", "</parameter>"},
    {"glm_xml", "", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"},
    {"minimax_xml", "", R"(<parameter name=")", R"(">)", "", "</parameter>"},
};

/// For templates that only tell the model of a format, by naming its trigger. The first is also the
/// generic format.
const CallFormat describedFormats[] = {
    {{"<tool_call>\n{\"name\": \""},
     {R"(", "arguments": )"},
     {"}\n</tool_call>\n<tool_call>\n{\"name\": \""},
     {"}\n</tool_call>"},
     {"<tool_call>"}},
    // Granite 3.1 is told of the first trigger, and writes the second.
    {{R"(<|tool_call|>[{"name": ")", R"(<tool_call>[{"name": ")"},
     {R"(", "arguments": )"},
     {R"(}, {"name": ")"},
     {"}]"},
     {"<|tool_call|>", "<tool_call>"}},
};

/// What models write besides what their templates do, by the template's `open`: Harmony and
/// Llama 3.
const struct {
  StringRef own;
  Spellings open, afterName;
} otherSpellings[] = {
    {"to=functions.",
     {"<|channel|>commentary to=functions."},
     {" <|constrain|>json<|message|>", "<|constrain|>json<|message|>", "<|message|>",
      "<|channel|>commentary <|constrain|>json<|message|>"}},
    {R"({"name": ")", {R"(<|python_tag|>{"name": ")", R"({"type": "function", "name": ")"}, {}},
};

/// For templates that never render a message's reasoning, but name its markers.
constexpr std::pair<StringRef, StringRef> reasoningMarkers[] = {
    {"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>"}};

// Every text of a probe has "probe" in it, so markup that repeats one is noticed.
constexpr StringRef question = "probe_question", answer = "probe_answer", thought = "probe_thought";
constexpr StringRef firstKey = "probe_a";
constexpr StringRef toolNames[] = {"probe_one", "probe_two"};
constexpr StringRef shortIds[] = {"probeid01", "probeid02"}, longIds[] = {"probe_call_1"};
constexpr std::string_view probeArguments = R"({"probe_a": "probe_text", "probe_b": 7})";
constexpr std::string_view probeParameters = R"({"type": "object", "properties": {
    "probe_a": {"type": "string", "description": "A"},
    "probe_b": {"type": "integer", "description": "B"}}, "required": ["probe_a"]})";

std::string probeTools(bool isWhole) {
  std::string list;
  for (StringRef name : toolNames)
    list += concat(
        list.empty() ? "" : ",", R"({"type": "function", "function": {"name": ")", name,
        isWhole ? concat(R"(", "description": "D", "parameters": )", probeParameters) : "\"", "}}");
  return concat(R"({"tools": [)", list, "]}");
}

std::string probeMessage(StringRef role, StringRef content, StringRef more = "") {
  return concat(R"({"role": ")", role, R"(", "content": ")", content, '"', more, "}");
}

/// An assistant's message with a call for each id.
std::string probeCalls(llvm::ArrayRef<StringRef> ids) {
  std::string list;
  for (auto [name, id] : llvm::zip(toolNames, ids))
    list += concat(list.empty() ? "" : ",", R"({"id": ")", id,
                   R"(", "type": "function", "function": {"name": ")", name, R"(", "arguments": )",
                   probeArguments, "}}");
  return probeMessage("assistant", "", concat(R"(, "tool_calls": [)", list, "]"));
}

/// The marker that the text starts with, such as <tool_call> or [TOOL_CALLS], or nothing.
StringRef leadingMarker(StringRef text) {
  llvm::SmallVector<StringRef> match;
  return llvm::Regex(R"(^(<[^<>]+>|\[[A-Z_]+]))").match(text, &match) ? match[0] : "";
}

/// The text from the start of its last marker on, or nothing.
StringRef fromLastMarker(StringRef text) { return text.substr(text.find_last_of("<[")); }

/// A model may or may not write the id that its template does, so both are allowed.
Spellings spellingsOf(StringRef markup) {
  for (StringRef id : shortIds)
    if (auto [before, after] = markup.split(id); before.size() != markup.size()) {
      std::string without =
          llvm::Regex(concat(R"((, *"[a-z_]+": *")", id, R"("|\[[A-Z_]+])", id, ")"))
              .sub("", markup);
      Spellings spellings = {concat(before, std::string(shortIdSize, idCharacter), after)};
      if (without != markup)
        spellings.push_back(without);
      return spellings;
    }
  return {markup.str()};
}

class Prober {
public:
  explicit Prober(const Program &program) : program(program) {}

  ReplyFormat find(StringRef source);

private:
  /// Empty if the template fails.
  std::string render(StringRef messages, StringRef arguments, bool addsPrompt) const {
    auto prompt = renderJson(
        program, concat("[", messages, "]"),
        {.argumentsJson = arguments, .addGenerationPrompt = addsPrompt, .maxSteps = 1 << 18});
    return prompt ? prompt->text : "";
  }
  /// What follows the question. Without messages, that ends with the generation prompt.
  std::string afterQuestion(StringRef messages) const {
    std::string text = render(concat(asking, messages.empty() ? "" : ",", messages), tools,
                              /*addsPrompt=*/messages.empty());
    return StringRef(text).rsplit(question).second.str();
  }

  void findReasoning(StringRef source);
  std::optional<CallFormat> findWrittenCalls() const;
  std::optional<CallFormat> readCalls(StringRef text, const ArgumentSyntax &syntax) const;
  /// The part of an assistant's turn that the model writes, before any reasoning and the turn's
  /// end.
  StringRef replyIn(StringRef turn) const;

  const Program &program;
  const std::string asking = probeMessage("user", question);
  std::string tools = probeTools(/*isWhole=*/true);
  /// After the question: the generation prompt, and what comes before and after a plain answer.
  std::string cue, beforeAnswer, afterAnswer;
  ReplyFormat format;
};

void Prober::findReasoning(StringRef source) {
  for (StringRef key : {"reasoning_content", "reasoning", "thinking"}) {
    std::string turn = afterQuestion(
        probeMessage("assistant", answer, concat(",\"", key, "\": \"", thought, '"')));
    auto [before, rest] = StringRef(turn).split(thought);
    if (!rest.contains(answer))
      continue;
    StringRef open = before.starts_with(cue) ? before.substr(cue.size()).trim() : "";
    open = open.empty() ? fromLastMarker(before).trim() : open;
    StringRef close = rest.split(answer).first.trim();
    StringRef answerOpen = beforeAnswer;
    answerOpen = answerOpen.consume_front(cue) ? answerOpen.trim() : "";
    if (answerOpen == close || !close.consume_back(answerOpen))
      answerOpen = "";
    if (leadingMarker(open).empty() || leadingMarker(close).empty())
      continue;
    format.reasoningKey = key;
    format.reasoningOpen = open;
    format.reasoningClose = close.trim();
    format.answerOpen = answerOpen;
    return;
  }
  for (auto [open, close] : reasoningMarkers)
    if (format.reasoningOpen.empty() && (source.contains(open) || source.contains(close))) {
      format.reasoningOpen = open;
      format.reasoningClose = close;
    }
}

StringRef Prober::replyIn(StringRef turn) const {
  if (!turn.consume_front(StringRef(beforeAnswer).rtrim()) &&
      !turn.consume_front(StringRef(cue).rtrim()) &&
      (format.reasoningClose.empty() || !turn.contains(format.reasoningClose)))
    return "";
  if (!format.reasoningClose.empty() && turn.contains(format.reasoningClose))
    turn = turn.split(format.reasoningClose).second;
  turn = turn.trim();
  // A turn of calls may end with a token of its own, which is an EOS too.
  if (!turn.consume_back(StringRef(afterAnswer).trim()) && turn.ends_with(">"))
    turn = turn.drop_back(fromLastMarker(turn).size());
  return turn.rtrim();
}

/// `text` has one or two calls. The markup is what lies around their names and arguments.
std::optional<CallFormat> Prober::readCalls(StringRef text, const ArgumentSyntax &syntax) const {
  std::vector<StringRef> markup;
  for (StringRef name : toolNames) {
    if (!text.contains(name))
      break;
    auto [lead, rest] = text.split(name);
    size_t start =
        rest.take_front(rest.find(firstKey)).rfind(syntax.isTagged() ? syntax.keyOpen : "{");
    if (start == notFound)
      return std::nullopt;
    Scanner scanner{rest.substr(start), /*isFinal=*/true};
    std::string json;
    ParameterTypes parameters = {{firstKey.str(), types::anyString}};
    ArgumentReader::create(syntax, parameters)->read(scanner, json);
    if (llvm::join(llvm::split(json, ' '), "") !=
            llvm::join(llvm::split(probeArguments, ' '), "") ||
        !rest.contains(syntax.padding + "probe_text"))
      return std::nullopt;
    StringRef afterName = rest.take_front(start);
    markup.insert(markup.end(), {lead, syntax.isTagged() ? afterName.rtrim() : afterName});
    text = scanner.rest;
  }
  if (markup.empty() || markup[0].empty())
    return std::nullopt;
  std::string trigger = leadingMarker(markup[0]).str();
  CallFormat calls{spellingsOf(markup[0]),
                   spellingsOf(markup[1]),
                   markup.size() > 2 ? spellingsOf(markup[2]) : Spellings(),
                   spellingsOf(text),
                   trigger.empty() ? Spellings() : Spellings{trigger},
                   syntax};
  for (const Spellings *spellings : {&calls.open, &calls.afterName, &calls.between, &calls.close})
    if (llvm::any_of(*spellings, [](StringRef spelling) { return spelling.contains("probe"); }))
      return std::nullopt;
  // The grammar tells a call without a trigger from other text by its first letters.
  if (trigger.empty() ? !llvm::isASCII(calls.open[0] + format.reasoningOpen)
                      : !StringRef(calls.open[0]).starts_with(trigger))
    return std::nullopt;
  return calls;
}

std::optional<CallFormat> Prober::findWrittenCalls() const {
  std::string turn = afterQuestion(probeCalls(shortIds));
  if (turn.empty())
    turn = afterQuestion(probeCalls(shortIds[0]));
  for (const ArgumentSyntax &syntax : argumentSyntaxes)
    if (std::optional<CallFormat> calls = readCalls(replyIn(turn), syntax)) {
      for (const auto &other : otherSpellings)
        if (other.own == calls->open[0]) {
          llvm::append_range(calls->open, other.open);
          llvm::append_range(calls->afterName, other.afterName);
        }
      return calls;
    }
  return std::nullopt;
}

ReplyFormat Prober::find(StringRef source) {
  std::string listing = render(asking, tools, /*addsPrompt=*/true);
  bool listsTools = StringRef(listing).contains(toolNames[0]);
  if (!listsTools)
    tools.clear();
  cue = afterQuestion("");
  std::string plain = afterQuestion(probeMessage("assistant", answer));
  std::tie(beforeAnswer, afterAnswer) = StringRef(plain).split(answer);
  findReasoning(source);

  std::string call = probeCalls(shortIds[0]);
  std::string result =
      probeMessage("tool", answer, concat(R"(, "tool_call_id": ")", shortIds[0], '"'));
  std::string withCall = render(asking + "," + call, tools, /*addsPrompt=*/false);
  format.showsCalls =
      withCall.empty() ||
      withCall != render(asking + "," + probeMessage("assistant", ""), tools, /*addsPrompt=*/false);
  format.takesToolRole = StringRef(afterQuestion(call + "," + result)).contains(answer);
  format.takesSystemRole =
      StringRef(render(probeMessage("system", answer) + "," + asking, "", true)).contains(answer);
  format.needsWholeTools = render(asking, probeTools(/*isWhole=*/false), true).empty();

  if (std::optional<CallFormat> written = listsTools ? findWrittenCalls() : std::nullopt) {
    format.calls = *written;
    format.writesCalls = true;
    format.needsShortIds = afterQuestion(probeCalls(longIds)).empty();
    return format;
  }
  const CallFormat *described = llvm::find_if(describedFormats, [&](const CallFormat &candidate) {
    return listsTools && !format.showsCalls && StringRef(listing).contains(candidate.triggers[0]);
  });
  format.isGeneric = described == std::end(describedFormats);
  format.calls = format.isGeneric ? describedFormats[0] : *described;
  return format;
}

} // namespace

ReplyFormat findReplyFormat(const Program &program, llvm::StringRef source) {
  return Prober(program).find(source);
}

} // namespace diecast::chat
