// A result file that appears whole or not at all.
#pragma once

#include "runtime/support/File.h"

namespace diecast::runtime {

/// Written beside its path and then renamed over it. Only one may exist at a time.
class OutputFile {
public:
  static Result<OutputFile> create(const std::string &path);

  OutputFile(OutputFile &&other) noexcept
      : file(std::move(other.file)), path(std::exchange(other.path, "")) {}
  ~OutputFile();

  Status write(std::string_view bytes) const { return file.write(bytes); }
  Status commit();

  /// Removes what has not been committed. A signal handler may call this.
  static void discardPartial();

private:
  OutputFile(File file, std::string path) : file(std::move(file)), path(std::move(path)) {}

  File file;
  /// Empty if there is nothing to rename.
  std::string path;
};

} // namespace diecast::runtime
