// Wraps bytes in an object file for the linker.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace diecast {

/// An x86-64 ELF object that defines `symbol` as read-only `data`, in `section`.
std::string makeDataObject(llvm::StringRef section, llvm::StringRef symbol,
                           llvm::ArrayRef<uint8_t> data, size_t alignment);

} // namespace diecast
