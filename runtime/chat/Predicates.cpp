// Jinja's tests, as in `value is defined`.
#include "runtime/chat/Builtins.h"
#include "runtime/chat/Operators.h"

namespace diecast::chat {
namespace {

template <Kind... kinds>
Value isOneOf(const Call &call) {
  return (call.subject.is(kinds) || ...);
}

Value leavesRemainder(const Value &value, const Value &divisor, int64_t remainder) {
  return areEqual(calculate("%", value, divisor), remainder);
}

Value isSameAs(const Call &call) {
  if (call.subject.kind() != call[0].kind())
    return false;
  if (!call[0].is(Kind::None) && !call[0].is(Kind::Bool))
    unsupported("sameas with anything but none, true and false");
  return areEqual(call.subject, call[0]);
}

constexpr Builtin predicateTable[] = {
    {"defined", "", [](const Call &call) -> Value { return !call.subject.is(Kind::Undefined); }},
    {"undefined", "", isOneOf<Kind::Undefined>},
    {"none", "", isOneOf<Kind::None>},
    {"string", "", isOneOf<Kind::String, Kind::Markup>},
    {"mapping", "", isOneOf<Kind::Dict>},
    {"iterable", "",
     isOneOf<Kind::Undefined, Kind::String, Kind::Markup, Kind::List, Kind::Tuple, Kind::Range,
             Kind::View, Kind::Generator, Kind::Dict, Kind::Loop>},
    {"sequence", "",
     isOneOf<Kind::Undefined, Kind::String, Kind::Markup, Kind::List, Kind::Tuple, Kind::Range,
             Kind::Dict>},
    {"callable", "",
     isOneOf<Kind::Undefined, Kind::Loop, Kind::Macro, Kind::Function, Kind::Method>},
    {"boolean", "", isOneOf<Kind::Bool>},
    {"integer", "", isOneOf<Kind::Integer>},
    {"float", "", isOneOf<Kind::Float>},
    {"number", "", isOneOf<Kind::Bool, Kind::Integer, Kind::Float>},
    {"true", "",
     [](const Call &call) -> Value {
       return call.subject.is(Kind::Bool) && call.subject.isTrue();
     }},
    {"false", "",
     [](const Call &call) -> Value {
       return call.subject.is(Kind::Bool) && !call.subject.isTrue();
     }},
    {"odd", "", [](const Call &call) { return leavesRemainder(call.subject, int64_t{2}, 1); }},
    {"even", "", [](const Call &call) { return leavesRemainder(call.subject, int64_t{2}, 0); }},
    {"divisibleby", "num",
     [](const Call &call) { return leavesRemainder(call.subject, call[0], 0); }},
    {"sameas", "other", isSameAs},
    {"in", "seq", [](const Call &call) -> Value { return contains(call[0], call.subject); }},
    {"eq equalto ==", "other",
     [](const Call &call) -> Value { return compare("==", call.subject, call[0]); }},
    {"ne !=", "other",
     [](const Call &call) -> Value { return compare("!=", call.subject, call[0]); }},
    {"lt lessthan <", "other",
     [](const Call &call) -> Value { return compare("<", call.subject, call[0]); }},
    {"le <=", "other",
     [](const Call &call) -> Value { return compare("<=", call.subject, call[0]); }},
    {"gt greaterthan >", "other",
     [](const Call &call) -> Value { return compare(">", call.subject, call[0]); }},
    {"ge >=", "other",
     [](const Call &call) -> Value { return compare(">=", call.subject, call[0]); }},
};

} // namespace

std::span<const Builtin> predicates() { return predicateTable; }

} // namespace diecast::chat
