// Schedules as named integers, which is how tuning files hold them.
#pragma once

#include "dialects/plan/Ops.h"

namespace diecast {

/// As it is printed, without its dialect.
std::string spell(mlir::Attribute schedule);

mlir::DictionaryAttr fieldsOf(mlir::Attribute schedule);
/// A schedule of the same kind as `like`; null unless `fields` are just those of that kind.
mlir::Attribute withFields(mlir::Attribute like, mlir::DictionaryAttr fields);

} // namespace diecast
