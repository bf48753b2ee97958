// Rewrites a JSON Schema in the part of the language that XGrammar enforces.
//
// XGrammar reads one keyword of a schema and passes over those beside it, takes oneOf for anyOf and
// allOf for anything, and forgets a required name that is not among the properties. The result here
// has none of that. Every value that is valid under it is valid under the original, though not
// always the reverse. A keyword for which that cannot be had goes to `Document::cannotEnforce`.
#pragma once

#include "runtime/grammar/Alternatives.h"

namespace diecast::grammar {

class Lowering {
public:
  /// With `hasBareStrings`, the text is of a style in which a string ends at a tag, not a quote.
  Lowering(Document &document, bool hasBareStrings)
      : document(document), alternatives(document), hasBareStrings(hasBareStrings) {}

  /// Refuses a schema under which no value is valid.
  Json lowerRoot();

private:
  /// Nothing if no value is valid.
  using Lowered = std::optional<Json>;

  struct Entry {
    Lowered result;
    bool isDone = false;
    /// Its place among the definitions, if it has been met within itself.
    std::optional<size_t> slot;
  };

  struct ObjectPlan;

  // Lowering.cpp
  Lowered lower(const Schemas &schemas);
  Lowered lower(const Alternative &alternative);
  std::vector<Json> lowerEachType(const Alternative &alternative);
  Lowered lowerArray(const Alternative &alternative);
  Lowered choiceAmong(std::vector<Json> options);
  /// The excluded alternatives that may share values of these types.
  std::vector<std::pair<const Alternative::Exclusion *, const Alternative *>>
  rivalsOf(const Alternative &alternative, unsigned types);
  void cannotExclude(const Alternative::Exclusion &exclusion) const;

  // Scalars.cpp
  Lowered lowerNumber(const Alternative &alternative, unsigned types);
  Lowered lowerInteger(const Alternative &alternative, int64_t multiple);
  Lowered lowerString(const Alternative &alternative);
  /// For a whole string of such a length.
  std::optional<Pattern> lowerPattern(const Json &node, std::string_view keyword,
                                      const std::string &text, Bounds length);

  // Objects.cpp
  Lowered lowerObject(const Alternative &alternative);
  bool planProperties(const Alternative &alternative, ObjectPlan &plan);
  void planPatternKeys(const Alternative &alternative, ObjectPlan &plan);
  void planOtherKeys(const Alternative &alternative, ObjectPlan &plan);
  bool keepApart(const Alternative &alternative, const Alternative &rival, ObjectPlan &plan);

  Document &document;
  Alternatives alternatives;
  bool hasBareStrings;
  std::map<Alternative, Entry> entries;
  std::vector<Json> definitions;
  /// Each definition's place, by its text.
  std::map<std::string, size_t> slots;
};

/// Adds minLength and maxLength for "Length", and so on, where they say anything.
void addBounds(Json &schema, std::string_view noun, Bounds bounds);

} // namespace diecast::grammar
