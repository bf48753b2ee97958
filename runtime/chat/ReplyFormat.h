// How a model writes reasoning and tool calls, and what its template does with them. The compiler
// works this out, and the parser of replies and their grammar are both derived from it.
#pragma once

#include <string>
#include <vector>

namespace diecast::chat {

/// Alternatives, of which the first is the template's own.
using Spellings = std::vector<std::string>;

/// In a spelling, this byte stands for a letter or a digit of a call's id. UTF-8 never has it.
constexpr char idCharacter = '\xff';
/// Mistral's templates take no other length.
constexpr size_t shortIdSize = 9;

/// Arguments are either an object in braces, or a run of tagged values.
struct ArgumentSyntax {
  /// XGrammar's name for it.
  std::string style = "json";
  /// In braces: what encloses a raw string, if strings are not JSON's. Keys are then bare.
  std::string quote = {};
  /// With tags, an argument is: keyOpen KEY keyClose valueOpen padding VALUE padding valueClose.
  /// A string is raw, and any other value is JSON.
  std::string keyOpen = {}, keyClose = {}, valueOpen = {}, valueClose = {}, padding = {};

  bool isTagged() const { return !keyOpen.empty(); }
};

/// The calls of a reply are: open NAME afterName ARGUMENTS (between NAME afterName ARGUMENTS)*
/// close
///
///              open                       afterName        between                close
///   Llama 3    {"name": "                 ", "parameters":                        }
///   Mistral    [TOOL_CALLS]               [ARGS]           [TOOL_CALLS]
///   Granite    <|tool_call|>[{"name": "   ", "arguments":  }, {"name": "          }]
struct CallFormat {
  /// `between` is empty if a reply has at most one call.
  Spellings open, afterName, between, close;
  /// Each of `open` starts with one of these markers. Without any, calls cannot follow other text.
  Spellings triggers = {};
  ArgumentSyntax arguments = {};
};

/// A reply is: (reasoningOpen REASONING reasoningClose)? (answerOpen TEXT)? CALLS?
struct ReplyFormat {
  /// Empty if the model does not reason.
  std::string reasoningOpen, reasoningClose;
  std::string answerOpen;
  CallFormat calls;

  /// The key of a message from which the template takes earlier reasoning, if there is one.
  std::string reasoningKey;
  /// Whether the format of calls is Diecast's own, which the system message then explains.
  bool isGeneric = false;
  /// Whether the template writes earlier calls in that format, and whether it shows them at all.
  bool writesCalls = false, showsCalls = false;
  /// Whether the template takes messages of these roles.
  bool takesToolRole = false, takesSystemRole = false;
  /// Whether the template fails on a tool without a description and parameters.
  bool needsWholeTools = false;
  bool needsShortIds = false;
};

} // namespace diecast::chat
