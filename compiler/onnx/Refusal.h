// How the importer gives up. Nearly every step of it can, even reading one element of a mask, so
// inside this library that is an exception. Import.h turns it into an llvm::Error.
#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace diecast::onnx {

struct Refusal {
  std::string reason;
  /// As Node::describe spells it. Empty until some caller knows.
  std::string node = {};
  /// Whether it may only mean that the graph was made for shorter sequences.
  bool mayBeLength = true;

  std::string message() const { return node.empty() ? reason : node + " " + reason; }
};

/// Where a node is at fault, the reason continues a sentence that starts with the node.
template <typename... Values>
[[noreturn]] void refuse(const char *format, Values &&...values) {
  throw Refusal{llvm::formatv(format, std::forward<Values>(values)...).str()};
}

inline void refuseIf(llvm::Error error) {
  if (error)
    throw Refusal{llvm::toString(std::move(error))};
}

} // namespace diecast::onnx
