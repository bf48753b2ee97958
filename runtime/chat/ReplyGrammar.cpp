// Each function gives the JSON of one format. An empty string is the format of no text.
#include "runtime/chat/ReplyGrammar.h"

#include "runtime/chat/Json.h"
#include "runtime/support/Text.h"

#include <map>

namespace diecast::chat {
namespace {

using Format = std::string;
using Formats = std::vector<Format>;

std::string listOf(const std::vector<std::string> &items) {
  std::string list;
  for (const std::string &item : items)
    list.append(list.empty() ? "" : ",").append(item);
  return concat("[", list, "]");
}

/// Of the strings that are not empty.
std::string quotedListOf(std::vector<std::string> texts) {
  std::erase(texts, "");
  for (std::string &text : texts)
    text = quoteJson(text);
  return listOf(texts);
}

Format constant(std::string_view text) {
  return text.empty() ? "" : concat(R"({"type":"const_string","value":)", quoteJson(text), "}");
}

Format matching(std::string_view pattern) {
  return concat(R"({"type":"regex","pattern":)", quoteJson(pattern), "}");
}

/// `type` is "optional" or "star".
Format repeated(std::string_view type, const Format &content) {
  return content.empty() ? "" : concat(R"({"type":")", type, R"(","content":)", content, "}");
}

Format combine(std::string_view type, Formats formats) {
  std::erase(formats, "");
  if (formats.size() < 2)
    return formats.empty() ? "" : formats[0];
  return concat(R"({"type":")", type, R"(","elements":)", listOf(formats), "}");
}

Format inSequence(Formats formats) { return combine("sequence", std::move(formats)); }

Format oneOf(Formats formats) {
  bool isOptional = std::ranges::count(formats, "") != 0;
  Format choice = combine("or", std::move(formats));
  return isOptional ? repeated("optional", choice) : choice;
}

/// Bounded, so that a model which is kept from its text cannot write blanks for ever.
Format someBlanks() { return matching("[ \\n]{0,2}"); }

Format textWithout(std::vector<std::string> excluded, std::optional<int64_t> mostTokens = {}) {
  return concat(R"({"type":"any_text","excludes":)", quotedListOf(std::move(excluded)),
                mostTokens ? concat(R"(,"max_tokens":)", *mostTokens) : "", "}");
}

/// One of the spellings that start with `skipped`, less that.
Format spelled(const Spellings &spellings, std::string_view skipped = {}) {
  Formats formats;
  for (std::string_view spelling : spellings) {
    if (!spelling.starts_with(skipped))
      continue;
    spelling.remove_prefix(skipped.size());
    size_t id = spelling.find(idCharacter);
    formats.push_back(id == std::string_view::npos
                          ? constant(spelling)
                          : inSequence({constant(spelling.substr(0, id)),
                                        matching(concat("[0-9A-Za-z]{", shortIdSize, "}")),
                                        constant(spelling.substr(id + shortIdSize))}));
  }
  return oneOf(std::move(formats));
}

/// A pattern for a text up to its first character that none of `starts` has there. They are ASCII.
std::string departureFrom(const std::vector<std::string_view> &starts, std::string_view alsoNot) {
  std::map<char, std::vector<std::string_view>> restsByLetter;
  for (std::string_view start : starts)
    restsByLetter[start[0]].push_back(start.substr(1));
  std::string letters(alsoNot), branches;
  for (const auto &[letter, rests] : restsByLetter) {
    char escape[8];
    std::snprintf(escape, sizeof(escape), "\\x%02x", letter);
    letters += escape;
    if (std::ranges::none_of(rests, &std::string_view::empty))
      branches += concat("|", escape, departureFrom(rests, ""));
  }
  return concat("([^", letters, "]", branches, ")");
}

class GrammarWriter {
public:
  GrammarWriter(const ReplySyntax &syntax, const Tools &tools, const ReplyLimits &limits)
      : syntax(syntax), format(*syntax.format), tools(tools), limits(limits) {}

  Format reply() const { return inSequence({reasoning(), answer()}); }

private:
  bool mayCall() const { return !tools.callable.empty(); }
  bool mayOpenReasoning() const { return syntax.start == ReplySyntax::Start::BeforeReasoning; }

  /// A call inside the reasoning would never be read, so its trigger is kept out.
  Format reasoning() const {
    if (!syntax.mayReason())
      return "";
    Spellings excluded = mayCall() ? format.calls.triggers : Spellings();
    excluded.insert(excluded.begin(), format.reasoningClose);
    Format rest = inSequence({textWithout(std::move(excluded), limits.reasoningTokens),
                              constant(format.reasoningClose), someBlanks()});
    if (!mayOpenReasoning())
      return rest;
    return repeated("optional", inSequence({someBlanks(), constant(format.reasoningOpen), rest}));
  }

  Format answer() const {
    auto onlyCalls = [&] { return inSequence({someBlanks(), calls("")}); };
    if (tools.requiresCall)
      return onlyCalls();
    // Text that could open the reasoning would escape the reasoning's rules.
    std::string reasoningOpen = mayOpenReasoning() ? format.reasoningOpen : "";
    Format open = constant(syntax.start == ReplySyntax::Start::InAnswer ? "" : format.answerOpen);
    if (limits.answer.empty() && mayCall() && !format.calls.triggers.empty())
      return inSequence(
          {open, concat(R"({"type":"dispatch","loop":false,"excludes":)",
                        quotedListOf({reasoningOpen}), R"(,"rules":[)", rulesOfTriggers(), "]}")});
    Format text = limits.answer.empty() ? textWithout({reasoningOpen}) : limits.answer;
    if (limits.answer.empty() && mayCall() && open.empty())
      text = repeated("optional", inSequence({startOfNoCall(reasoningOpen), textWithout({})}));
    text = inSequence({open, text});
    return mayCall() ? oneOf({onlyCalls(), text}) : text;
  }

  /// Without a trigger, a reply is a call if it starts like one.
  Format startOfNoCall(std::string_view reasoningOpen) const {
    std::vector<std::string_view> starts(format.calls.open.begin(), format.calls.open.end());
    if (!reasoningOpen.empty())
      starts.push_back(reasoningOpen);
    return matching("[ \\t\\r\\n]*" + departureFrom(starts, " \\t\\r\\n"));
  }

  std::string rulesOfTriggers() const {
    std::string rules;
    for (const std::string &trigger : format.calls.triggers)
      rules += concat(rules.empty() ? "[" : ",[", quoteJson(trigger), ",", calls(trigger), "]");
    return rules;
  }

  /// The calls that start with `trigger`, less that.
  Format calls(std::string_view trigger) const {
    Formats each;
    for (const Tool &tool : tools.callable)
      each.push_back(callOf(tool));
    Format call = oneOf(std::move(each)), more;
    if (tools.allowsParallelCalls && !format.calls.between.empty())
      more = repeated("star", inSequence({spelled(format.calls.between), call}));
    return inSequence(
        {spelled(format.calls.open, trigger), call, more, spelled(format.calls.close)});
  }

  Format callOf(const Tool &tool) const {
    const ArgumentSyntax &arguments = format.calls.arguments;
    Format blanks = arguments.isTagged() ? someBlanks() : "";
    return inSequence(
        {constant(tool.name), spelled(format.calls.afterName), blanks,
         concat(R"({"type":"json_schema","style":")", arguments.style, R"(","name":)",
                quoteJson(tool.name), R"(,"strict":)", tool.isStrict ? "true" : "false",
                R"(,"json_schema":)", tool.parameters, "}"),
         blanks});
  }

  const ReplySyntax &syntax;
  const ReplyFormat &format;
  const Tools &tools;
  const ReplyLimits &limits;
};

} // namespace

std::string describeGrammar(const ReplySyntax &syntax, const Tools &tools,
                            const ReplyLimits &limits) {
  return GrammarWriter(syntax, tools, limits).reply();
}

} // namespace diecast::chat
