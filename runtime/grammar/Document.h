// A JSON Schema as it was written: its keywords, its references, and where each part of it is.
#pragma once

#include "runtime/grammar/Json.h"
#include "runtime/grammar/Pattern.h"

#include <deque>
#include <map>
#include <unordered_map>

namespace diecast::grammar {

class Document {
public:
  using Check = bool (*)(const Json &);

  /// `root` must outlive it. `name` is for messages, as in "the schema".
  Document(const Json &root, std::string name, bool isStrict);

  const Json &root;
  const std::string name;

  /// Refuses the keyword by name if the schema is strict. Otherwise the caller goes on without it.
  void cannotEnforce(const Json &node, std::string_view keyword,
                     std::string_view reason = {}) const;

  /// Null if the node lacks the keyword. A value that fails `isValid` cannot be enforced.
  const Json *find(const Json &node, std::string_view keyword, Check isValid) const;
  /// What the node's $ref names, if it has one that can be followed.
  const Json *referenceOf(const Json &node) const;
  /// Null for one that cannot be enforced. It belongs to the node's `keyword`.
  const Pattern *patternOf(const Json &node, std::string_view keyword, const std::string &text);

  /// 2019 and later count as 2020, which is also the default.
  int draft() const { return draftNumber; }

  /// Keeps a schema that stands in for a keyword.
  const Json &add(Json schema) { return added.emplace_back(std::move(schema)); }

private:
  struct Place {
    const Json *parent = nullptr;
    /// The nearest schema around it with an $id, which its references start from.
    const Json *resource = nullptr;
  };

  void index(const Json &node, Place place);
  std::string pointerTo(const Json &node) const;

  bool isStrict;
  int draftNumber = 2020;
  std::unordered_map<const Json *, Place> places;
  std::map<std::string, const Json *, std::less<>> identified;
  /// By resource, and then by name.
  std::map<std::pair<const Json *, std::string>, const Json *> anchors;
  std::map<std::string, Pattern> patterns;
  std::deque<Json> added;
};

inline bool isObject(const Json &value) { return value.is_object(); }
inline bool isArray(const Json &value) { return value.is_array(); }
inline bool isString(const Json &value) { return value.is_string(); }
inline bool isNumber(const Json &value) { return value.is_number(); }
inline bool isSchema(const Json &value) { return value.is_object() || value.is_boolean(); }

/// An array whose items all pass.
template <Document::Check IsValid>
bool isArrayOf(const Json &value) {
  return value.is_array() && std::all_of(value.begin(), value.end(), IsValid);
}

/// An object whose values all pass.
template <Document::Check IsValid>
bool isObjectOf(const Json &value) {
  return value.is_object() && std::all_of(value.begin(), value.end(), IsValid);
}

} // namespace diecast::grammar
