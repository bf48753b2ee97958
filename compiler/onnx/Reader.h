// Parses an ONNX file, and finds its external data.
#pragma once

#include "compiler/onnx/Graph.h"

namespace diecast::onnx {

struct Model {
  Graph graph;
  /// The model's own file, then those of its external data.
  std::vector<std::string> paths;
};

/// Reads no weights. Every tensor of a known type lies inside its file.
Model readModel(llvm::StringRef path);
/// As if `bytes` were the content of `path`.
Model readModel(llvm::StringRef path, llvm::StringRef bytes);

} // namespace diecast::onnx
