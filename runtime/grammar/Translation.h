// From a constraint to the structural tag that XGrammar compiles.
#pragma once

#include "runtime/grammar/Constraint.h"

namespace diecast::grammar {

/// Its schemas and regular expressions are in forms that XGrammar enforces. It may refuse.
std::string translate(const Constraint &constraint);

} // namespace diecast::grammar
