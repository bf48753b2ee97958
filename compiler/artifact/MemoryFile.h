// A file with a path but no place on disk, for tools that take only paths. Nothing is left behind,
// however the compiler ends.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <utility>

namespace diecast {

class MemoryFile {
public:
  static llvm::Expected<MemoryFile> create(llvm::StringRef content = "");

  MemoryFile(MemoryFile &&other) noexcept : descriptor(std::exchange(other.descriptor, -1)) {}
  ~MemoryFile();

  /// Good in this process and in its children.
  std::string path() const;
  llvm::Expected<std::string> read() const;

private:
  explicit MemoryFile(int descriptor) : descriptor(descriptor) {}

  int descriptor;
};

} // namespace diecast
