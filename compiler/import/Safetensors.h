// Reads and checks the header of one safetensors file.
#pragma once

#include "compiler/import/InputFile.h"
#include "runtime/format/Plan.h"

#include <map>
#include <memory>
#include <optional>
#include <vector>

namespace diecast {

/// A tensor whose bytes are still on disk.
struct StoredTensor {
  std::string name;
  /// As the file spells it.
  std::string typeName;
  /// Absent for a type that is no weight's.
  std::optional<format::ElementType> type;
  std::vector<int64_t> shape;
  std::shared_ptr<const InputFile> file;
  /// From the start of the file.
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// Every tensor lies inside the file, and one with a `type` has just the bytes of its shape.
llvm::Expected<StoredTensors> readSafetensorsHeader(llvm::StringRef path);

} // namespace diecast
