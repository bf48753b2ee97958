// The partial file's name is kept in static storage, where a signal handler can reach it.
#include "runtime/commands/OutputFile.h"

#include "runtime/support/Text.h"

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace diecast::runtime {

static char partialPath[PATH_MAX];

Result<OutputFile> OutputFile::create(const std::string &path) {
  // A pipe or a device cannot be replaced, and opening a folder gives the right error.
  struct stat status;
  if (path.empty() || (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode))) {
    auto file = File::open(path, O_WRONLY);
    DIECAST_TRY(file);
    return OutputFile(std::move(*file), "");
  }

  // A symbolic link stays, and the file that it names is replaced.
  char resolved[PATH_MAX];
  std::string target = realpath(path.c_str(), resolved) ? resolved : path;
  std::string partial = concat(target, ".", getpid(), ".partial");
  auto file = File::open(partial, O_WRONLY | O_CREAT | O_EXCL);
  DIECAST_TRY(file);
  std::snprintf(partialPath, sizeof(partialPath), "%s", partial.c_str());
  return OutputFile(std::move(*file), target);
}

OutputFile::~OutputFile() {
  if (!path.empty())
    discardPartial();
}

Status OutputFile::commit() {
  if (!path.empty() && std::rename(partialPath, path.c_str()) != 0)
    return fail("cannot write ", path, ": ", std::strerror(errno));
  partialPath[0] = '\0';
  return ok();
}

void OutputFile::discardPartial() {
  if (partialPath[0] != '\0')
    unlink(partialPath);
  partialPath[0] = '\0';
}

} // namespace diecast::runtime
