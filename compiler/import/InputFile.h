// A file of the user's, read by offset so that no size of file costs memory.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <string>

namespace diecast {

class InputFile {
public:
  /// Refuses what is no regular file, and Git LFS pointers.
  static llvm::Expected<InputFile> open(llvm::StringRef path);
  /// Bytes that are in memory already, such as a constant that an importer has computed.
  static InputFile holding(llvm::StringRef path, std::string content);
  using Source = std::function<llvm::Error(uint64_t offset, llvm::MutableArrayRef<char> bytes)>;
  /// Bytes that are computed whenever they are read.
  static InputFile computing(llvm::StringRef path, uint64_t size, Source source);
  InputFile(InputFile &&other) noexcept;
  ~InputFile();

  const std::string &path() const { return filePath; }
  uint64_t size() const { return fileSize; }

  /// Fills all of `bytes`.
  llvm::Error read(uint64_t offset, llvm::MutableArrayRef<char> bytes) const;
  /// Up to `limit` bytes from `offset` on.
  llvm::Expected<std::string> readSome(uint64_t offset, uint64_t limit) const;

private:
  InputFile(llvm::StringRef path, int descriptor) : filePath(path), descriptor(descriptor) {}

  std::string filePath;
  int descriptor;
  uint64_t fileSize = 0;
  /// Stands for the file when there is no descriptor.
  Source source;
};

/// The file's text in UTF-8 and without a byte-order mark, however an editor saved it.
llvm::Expected<std::string> readTextFile(llvm::StringRef path, uint64_t sizeLimit = 32 << 20);

std::string joinPath(llvm::StringRef folder, llvm::StringRef name);

/// True for a dangling link too, so that a damaged hub cache is reported rather than overlooked.
bool isPresent(llvm::StringRef path);

} // namespace diecast
