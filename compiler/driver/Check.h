// `diecast check`: whether a model compiles, and the memory that it needs.
#pragma once

#include "compiler/driver/Compile.h"

namespace diecast {

/// The report for a model that compiles; otherwise the error lists all that stands in the way. No
/// weight is read or downloaded.
llvm::Expected<std::string> check(const CompileOptions &options);

} // namespace diecast
