// An open file whose errors name it.
#pragma once

#include "runtime/support/Result.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace diecast {

class File {
public:
  /// `flags` are those of open(2).
  static Result<File> open(const std::string &path, int flags);
  /// The end to read and the end to write, both called `name`.
  static Result<std::pair<File, File>> pipe(const std::string &name);
  static File standardInput();
  static File standardOutput();

  File(File &&other) noexcept;
  File &operator=(File &&other) = delete;
  ~File();

  const std::string &name() const { return path; }
  int handle() const { return descriptor; }

  /// Nothing for a folder, a pipe or a device.
  std::optional<uint64_t> regularSize() const;

  /// Reads what is there now, which is no bytes only at the end of the file.
  Result<size_t> readSome(std::span<char> target) const;

  /// Reads to the end of the file, and fails if that is more than `limit` bytes.
  Result<std::string> readAll(uint64_t limit) const;

  /// Fills all of `target`. Several threads may call this at once.
  Status readAt(uint64_t offset, std::span<uint8_t> target) const;

  Status write(std::string_view bytes) const;

private:
  File(int descriptor, std::string path, bool owned)
      : descriptor(descriptor), path(std::move(path)), owned(owned) {}

  int descriptor;
  std::string path;
  bool owned;
};

} // namespace diecast
