// Python's operators, and the lookups of Jinja's sandbox.
#pragma once

#include "runtime/chat/Value.h"

namespace diecast::chat {

bool areEqual(const Value &left, const Value &right);
bool isLess(const Value &left, const Value &right);
bool contains(const Value &container, const Value &item);
/// `operation` is ==, !=, <, <=, >, >=, in or not in.
bool compare(std::string_view operation, const Value &left, const Value &right);

/// `operation` is +, -, *, /, //, % or ~.
Value calculate(std::string_view operation, const Value &left, const Value &right);
Value negate(const Value &value);

/// `subject.name` prefers an attribute, and `subject[key]` an item. Each falls back on the other.
Value getAttribute(const Value &subject, const Value &name);
Value getItem(const Value &subject, const Value &key);
Value slice(const Value &subject, const Value &start, const Value &stop, const Value &step);

/// Markup stays markup through most operations, and escapes their other operands.
const Text &withoutMarkup(const Value &value);

} // namespace diecast::chat
