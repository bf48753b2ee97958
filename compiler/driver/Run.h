// `diecast run`: from a model's name to an executable that suits this machine.
#pragma once

#include "compiler/driver/Compile.h"

namespace diecast {

/// The path of the executable, which is compiled unless the cache has it. With no `options.target`,
/// that is the H100 if GPU number `device` is a Hopper and the other options allow it.
llvm::Expected<std::string> prepareRun(CompileOptions options, int device);

} // namespace diecast
