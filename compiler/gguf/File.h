// Reads and checks the header of a GGUF file, or of each part of a split one.
#pragma once

#include "compiler/import/StoredTensor.h"

#include "llvm/Support/JSON.h"

namespace diecast::gguf {

struct File {
  /// Of its parts.
  std::vector<std::string> paths;
  llvm::json::Object keys;
  /// Each lies inside its file, and has its outermost axis first. One in blocks has the bytes of a
  /// row as its last axis.
  StoredTensors tensors;

  const std::string &path() const { return paths.front(); }
  bool has(llvm::StringRef tensor) const { return tensors.contains(tensor); }
};

/// Whether the path is of a file that starts as GGUF does.
bool hasMagic(llvm::StringRef path);

llvm::Expected<File> readFile(std::vector<std::string> paths);

} // namespace diecast::gguf
