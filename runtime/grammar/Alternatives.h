// A schema in disjunctive normal form. References, allOf, anyOf, oneOf, not and dependencies are
// multiplied out, so that what is left of a value is a choice among plain keywords.
#pragma once

#include "runtime/grammar/Document.h"

#include <cmath>

namespace diecast::grammar {

/// A value must be valid under all of them.
using Schemas = std::vector<const Json *>;

/// Sets of JSON's types are sums of these. A "number" is an Integer or a Fraction.
enum Type : unsigned {
  Null = 1,
  Boolean = 2,
  Integer = 4,
  Fraction = 8,
  String = 16,
  Array = 32,
  Object = 64,
  AnyType = 127
};

/// A keyword's value, and the schema that has it.
struct Keyword {
  const Json *node;
  const Json *value;
};

struct NumberRange {
  /// Wide enough for any 64-bit integer.
  long double least = -INFINITY, most = INFINITY;
  bool excludesLeast = false, excludesMost = false;
};

class Alternatives;

class Alternative {
public:
  /// A schema under which the value must not be valid, because of the `keyword` of `node`.
  struct Exclusion {
    const Json *schema;
    const Json *node;
    std::string_view keyword;

    auto operator<=>(const Exclusion &) const = default;
  };

  Alternatives *owner;
  /// Only their plain keywords count.
  Schemas nodes = {};
  std::vector<Exclusion> exclusions = {};

  auto operator<=>(const Alternative &) const = default;

  std::vector<Keyword> find(std::string_view keyword, Document::Check isValid) const;

  /// Those that "type" allows.
  unsigned types() const;
  /// Those that its other keywords are about.
  unsigned describedTypes() const;
  /// Reports the keywords that no grammar can follow: those for these types, or for 0 those that
  /// are for any value.
  void checkKeywords(unsigned types) const;

  /// The values of its enum or const that it admits, if it has either.
  std::optional<std::vector<const Json *>> listedValues() const;
  /// `listedIn` is an enum that is known to have the value.
  bool admits(const Json &value, const Json *listedIn = nullptr) const;

  NumberRange range() const;
  std::vector<Keyword> multiples() const;
  /// From minLength and maxLength for "Length", and so on.
  Bounds bounds(std::string_view noun) const;

  /// How many of the first items have schemas of their own.
  size_t prefixSize() const;
  Schemas item(size_t index) const;

  std::vector<std::string> requiredNames() const;
  Schemas property(const std::string &name) const;
  /// What every key must be valid under.
  Schemas propertyNames() const;

private:
  bool admitsNumber(const Json &value) const;
  bool admitsString(const std::string &text) const;
  bool admitsArray(const Json &value) const;
  bool admitsObject(const Json &value) const;
  /// The node's schemas for its first items, and for the rest. Either may be null.
  std::pair<const Json *, const Json *> itemsOf(const Json &node) const;
};

class Alternatives {
public:
  explicit Alternatives(Document &document) : document(document) {}

  Document &document;

  /// A value is valid under the schemas if it is valid under any of these.
  const std::vector<Alternative> &of(const Schemas &schemas);
  bool admits(const Schemas &schemas, const Json &value);
  /// Whether their types or their listed values prove that no value is valid under both.
  bool areDisjoint(const Schemas &left, const Schemas &right);

  /// Held for each level of recursion over schemas, which references could make endless.
  class Level {
  public:
    explicit Level(Alternatives &owner);
    ~Level() { --depth; }

  private:
    size_t &depth;
  };

private:
  using List = std::vector<Alternative>;

  List expand(const Json &node);
  List expandChoice(const Json &node, std::string_view keyword, const Json &branches);
  List expandDependency(const Json &node, std::string_view keyword, const std::string &name,
                        const Json &consequence);
  List productOf(const List &left, const List &right) const;

  std::map<Schemas, List> expanded;
  size_t depth = 0;
};

Type typeOf(const Json &value);

} // namespace diecast::grammar
