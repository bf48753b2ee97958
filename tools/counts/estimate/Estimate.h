// The questions that diecast-estimate answers. Each takes a JSON object, and gives a JSON value.
#pragma once

#include "llvm/Support/JSON.h"

namespace diecast::estimates {

using Answer = llvm::Expected<llvm::json::Value>;

/// Main.cpp describes the fields.
Answer priceSteps(const llvm::json::Value &question);
Answer serve(const llvm::json::Value &question);
Answer priceKernels(const llvm::json::Value &question);

} // namespace diecast::estimates
