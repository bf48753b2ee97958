// Output files that appear whole and together, or not at all.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace diecast {

/// A draft of the file at `destination`, which stays as it is until `publish`. Where the file
/// system allows it the draft has no name, so that not even a killed process leaves it behind.
class OutputFile {
public:
  static llvm::Expected<OutputFile> create(llvm::StringRef destination, bool executable = false);
  OutputFile(OutputFile &&other) noexcept;
  ~OutputFile();

  /// Fails at once if the disk lacks the room. What is never written reads as zeros.
  llvm::Error resize(uint64_t size);
  llvm::Error write(uint64_t offset, llvm::StringRef bytes);
  /// Reads back what has been written. Several threads may call this at once.
  llvm::Error read(uint64_t offset, llvm::MutableArrayRef<uint8_t> bytes) const;

  /// Where this process can open the draft.
  std::string draftPath() const;

  /// Puts all the drafts in their places, in order, or else restores the earlier files.
  static llvm::Error publish(llvm::ArrayRef<OutputFile *> files);

private:
  explicit OutputFile(llvm::StringRef destination) : destination(destination) {}

  /// From errno.
  llvm::Error writeFailure() const;
  std::string freshName() const;
  llvm::Error replaceDestination();
  void restoreDestination();

  std::string destination;
  int descriptor = -1;
  std::string draftName;
  std::string backupName;
  bool replaced = false;
};

} // namespace diecast
