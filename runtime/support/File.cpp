// File over POSIX descriptors, hiding short and interrupted transfers.
#include "runtime/support/File.h"

#include "runtime/support/Text.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

namespace diecast {

/// Whether to repeat a failed call. A parent may hand down a descriptor that does not block.
static bool awaitRetry(int descriptor, short event) {
  if (errno != EAGAIN)
    return errno == EINTR;
  pollfd request{descriptor, event, 0};
  poll(&request, 1, -1);
  return true;
}

Result<File> File::open(const std::string &path, int flags) {
  int descriptor = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return fail("cannot open ", path, ": ", std::strerror(errno));
  return File(descriptor, path, true);
}

Result<std::pair<File, File>> File::pipe(const std::string &name) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return fail("cannot make a pipe for ", name, ": ", std::strerror(errno));
  return std::pair(File(ends[0], name, true), File(ends[1], name, true));
}

File File::standardInput() { return {STDIN_FILENO, "standard input", false}; }
File File::standardOutput() { return {STDOUT_FILENO, "standard output", false}; }

File::File(File &&other) noexcept
    : descriptor(other.descriptor), path(std::move(other.path)),
      owned(std::exchange(other.owned, false)) {}

File::~File() {
  if (owned)
    close(descriptor);
}

std::optional<uint64_t> File::regularSize() const {
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    return std::nullopt;
  return status.st_size;
}

Result<size_t> File::readSome(std::span<char> target) const {
  while (true) {
    if (ssize_t count = read(descriptor, target.data(), target.size()); count >= 0)
      return static_cast<size_t>(count);
    if (!awaitRetry(descriptor, POLLIN))
      return fail("cannot read ", path, ": ", std::strerror(errno));
  }
}

Result<std::string> File::readAll(uint64_t limit) const {
  std::string text;
  char block[4096];
  for (uint64_t known = regularSize().value_or(0); std::max(known, text.size()) <= limit;) {
    auto count = readSome(block);
    DIECAST_TRY(count);
    if (*count == 0)
      return text;
    text.append(block, *count);
  }
  return fail(path, " is larger than ", describeBytes(limit), "; use a part of it");
}

Status File::readAt(uint64_t offset, std::span<uint8_t> target) const {
  while (!target.empty()) {
    ssize_t count = pread(descriptor, target.data(), target.size(), static_cast<off_t>(offset));
    if (count > 0) {
      offset += count;
      target = target.subspan(count);
    } else if (count == 0) {
      return fail(path, " became shorter while it was being read");
    } else if (errno != EINTR) {
      return fail("cannot read ", path, ": ", std::strerror(errno));
    }
  }
  return ok();
}

Status File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    if (ssize_t count = ::write(descriptor, bytes.data(), bytes.size()); count >= 0)
      bytes.remove_prefix(count);
    else if (!awaitRetry(descriptor, POLLOUT))
      return fail("cannot write to ", path, ": ", std::strerror(errno));
  }
  return ok();
}

} // namespace diecast
