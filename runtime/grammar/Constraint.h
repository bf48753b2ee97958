// What the text of an answer is held to, as a request states it.
#pragma once

#include "runtime/support/Result.h"

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace diecast::grammar {

struct Constraint {
  enum class Kind : uint8_t {
    JsonSchema,
    /// It must match the whole text.
    Regex,
    /// XGrammar's EBNF, which extends llama.cpp's GBNF. The text is one `root`.
    Ebnf,
    /// One format of XGrammar's structural tags, as JSON, such as {"type": "sequence", ...}. A
    /// "json_schema" format in it may have a "strict" of its own, and a "name" for messages.
    StructuralTag,
  };

  Kind kind = Kind::JsonSchema;
  std::string source;
  /// Whether a keyword of a schema that cannot be enforced is refused. Otherwise it is ignored.
  bool isStrict = true;
  /// The special tokens that may be drawn, which the grammar sees as their spellings. No other can
  /// be, but for an EOS token wherever the text is complete.
  std::vector<std::string> markers = {};

  auto operator<=>(const Constraint &) const = default;
};

/// Any JSON object.
Constraint anyJsonObject();

// These take the JSON as it was spelled, because the order of a schema's properties matters.

/// OpenAI's `response_format`, and vLLM's type "structural_tag". Type "text" gives none.
Result<std::optional<Constraint>> readResponseFormat(std::string_view json);
/// vLLM's `structured_outputs`: one of json, json_object, regex, choice, grammar and
/// structural_tag.
Result<std::optional<Constraint>> readStructuredOutputs(std::string_view json);

/// The constraint as JSON for one format of a structural tag, so that reasoning or tool calls can
/// be put around it.
Result<std::string> asTagFormat(const Constraint &constraint);

} // namespace diecast::grammar
