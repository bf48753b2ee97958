// The values that a template computes with: those of Python that Jinja's sandbox lets it reach.
#pragma once

#include "runtime/chat/Text.h"

#include <functional>
#include <map>
#include <memory>

namespace diecast::chat {

enum class Kind : uint8_t {
  /// An optional argument that was left out. A template never sees one.
  Absent,
  Undefined,
  None,
  Bool,
  Integer,
  Float,
  String,
  /// What `safe` and `escape` give: a string that escapes whatever is added to it.
  Markup,
  // These five hold a List.
  List,
  Tuple,
  Range,
  /// The keys, values or items of a dict.
  View,
  /// What `select` and its like give: always true, without a length, and good for one pass.
  Generator,
  Dict,
  Namespace,
  Loop,
  Macro,
  /// Holds its name.
  Function,
  /// Holds a List of its subject and its name.
  Method,
};

class Value;
class Dict;
using List = std::vector<Value>;

/// Cheap to copy. Only a namespace, a loop and a generator ever change.
class Value {
public:
  Value(bool flag) : type(Kind::Bool), number(flag) {}
  Value(int64_t integer) : type(Kind::Integer), number(integer) {}
  Value(double real);
  Value(const char *utf8);
  Value(TextView text);
  Value(Text text, Kind kind = Kind::String);
  Value(List items, Kind kind = Kind::List);
  Value(Dict entries);
  Value(Kind kind, std::shared_ptr<void> object, int depth = 0);
  // Out of line, which takes a third off the interpreter's size.
  Value();
  Value(const Value &);
  Value(Value &&) noexcept;
  Value &operator=(const Value &);
  Value &operator=(Value &&) noexcept;
  ~Value();

  static Value none() { return {Kind::None, nullptr}; }
  /// `name` is the variable or key that was missing, for messages.
  static Value undefined(const Value &name = {});
  static Value count(size_t size) { return static_cast<int64_t>(size); }

  Kind kind() const { return type; }
  bool is(Kind kind) const { return type == kind; }
  bool isInteger() const { return is(Kind::Bool) || is(Kind::Integer); }
  bool isNumber() const { return isInteger() || is(Kind::Float); }
  bool isText() const { return is(Kind::String) || is(Kind::Markup); }
  bool isUnsharedString() const { return is(Kind::String) && data.use_count() == 1; }
  bool holdsItems() const { return type >= Kind::List && type <= Kind::Generator; }
  bool isIndexable() const { return type >= Kind::String && type <= Kind::Range; }
  /// For an optional argument: neither left out nor none.
  bool isGiven() const { return !is(Kind::Absent) && !is(Kind::None); }
  bool isTrue() const;
  int depth() const { return nesting; }

  // These fail if the value is of another kind.
  int64_t integer() const;
  double real() const;
  const Text &text() const;
  const List &items() const;
  const Dict &dict() const;
  [[noreturn]] void failToBe(std::string_view expected) const;

  template <typename T>
  T &object() const {
    return *static_cast<T *>(data.get());
  }

  size_t length() const;
  /// What a loop over the value visits.
  List iterate() const;

private:
  Kind type = Kind::Absent;
  /// Bounded, because comparing, printing and freeing a value all recurse.
  uint8_t nesting = 0;
  int64_t number = 0;
  std::shared_ptr<void> data;
};

/// Keeps the order of insertion. Keys are none, numbers or strings.
class Dict {
public:
  Dict();
  Dict(const Dict &);
  Dict(Dict &&) noexcept;
  Dict &operator=(const Dict &);
  ~Dict();

  const Value *find(const Value &key) const;
  void set(const Value &key, Value value);
  const std::vector<std::pair<Value, Value>> &entries() const { return ordered; }
  /// Tuples of key and value.
  List pairs() const;

private:
  struct KeyOrder {
    bool operator()(const Value &left, const Value &right) const;
  };

  std::vector<std::pair<Value, Value>> ordered;
  std::map<Value, size_t, KeyOrder> positions;
};

/// Absent unless `holder` is a dict with that key.
Value memberOf(const Value &holder, const Value &key);
/// A copy of the dict, with that entry set.
Value withEntry(const Value &dict, const Value &key, Value value);

/// The variable `loop`. Its items are found on demand, since its condition may read what its body
/// has set.
struct Loop {
  List items;
  size_t index = 0;
  /// Adds one item, or returns false.
  std::function<bool()> findNext;

  bool has(size_t position);
  size_t length();
};

} // namespace diecast::chat
