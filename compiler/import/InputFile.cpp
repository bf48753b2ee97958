// Opens and reads the user's files, naming the file in every error.
#include "compiler/import/InputFile.h"

#include "compiler/support/Failure.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Path.h"

#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace diecast {

llvm::Expected<InputFile> InputFile::open(llvm::StringRef path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  InputFile file(path, ::open(path.str().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) {
    int cause = errno;
    if (cause == ENOENT && isPresent(path))
      return makeError("{0} is a link to a file that is gone; download the model again", path);
    return makeError("cannot read {0}: {1}", path, std::strerror(cause));
  }
  if (!S_ISREG(status.st_mode))
    return makeError("cannot read {0}: it is not a regular file", path);
  file.fileSize = status.st_size;

  constexpr llvm::StringLiteral pointerStart = "version https://git-lfs";
  auto start = file.readSome(0, pointerStart.size());
  if (!start)
    return start.takeError();
  if (*start == pointerStart)
    return makeError("{0} is a Git LFS pointer, not the file itself; run `git lfs pull` there",
                     path);
  return file;
}

InputFile InputFile::holding(llvm::StringRef path, std::string content) {
  uint64_t size = content.size();
  return computing(
      path, size,
      [content = std::move(content)](uint64_t offset, llvm::MutableArrayRef<char> bytes) {
        content.copy(bytes.data(), bytes.size(), offset);
        return llvm::Error::success();
      });
}

InputFile InputFile::computing(llvm::StringRef path, uint64_t size, Source source) {
  InputFile file(path, -1);
  file.fileSize = size;
  file.source = std::move(source);
  return file;
}

InputFile::InputFile(InputFile &&other) noexcept
    : filePath(std::move(other.filePath)), descriptor(std::exchange(other.descriptor, -1)),
      fileSize(other.fileSize), source(std::move(other.source)) {}

InputFile::~InputFile() {
  if (descriptor >= 0)
    close(descriptor);
}

llvm::Error InputFile::read(uint64_t offset, llvm::MutableArrayRef<char> bytes) const {
  if (descriptor < 0 && offset <= fileSize && bytes.size() <= fileSize - offset)
    return source(offset, bytes);
  while (!bytes.empty()) {
    ssize_t count = pread(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR)
      continue;
    if (count < 0)
      return makeError("cannot read {0}: {1}", filePath, std::strerror(errno));
    if (count == 0)
      return makeError("{0} became shorter while it was being read; try again", filePath);
    offset += count;
    bytes = bytes.drop_front(count);
  }
  return llvm::Error::success();
}

llvm::Expected<std::string> InputFile::readSome(uint64_t offset, uint64_t limit) const {
  std::string bytes(std::min(limit, fileSize - std::min(offset, fileSize)), '\0');
  DIECAST_CHECK(read(offset, {bytes.data(), bytes.size()}));
  return bytes;
}

llvm::Expected<std::string> readTextFile(llvm::StringRef path, uint64_t sizeLimit) {
  auto file = InputFile::open(path);
  if (!file)
    return file.takeError();
  if (file->size() > sizeLimit)
    return makeError("{0} is over the limit of {1} MiB for such a file; is it the right one?", path,
                     sizeLimit >> 20);
  auto bytes = file->readSome(0, sizeLimit);
  if (!bytes)
    return bytes.takeError();

  llvm::ArrayRef<char> raw(bytes->data(), bytes->size());
  std::string converted;
  llvm::StringRef text = *bytes;
  if (llvm::hasUTF16ByteOrderMark(raw)) {
    if (raw.size() % 2 != 0 || !llvm::convertUTF16ToUTF8String(raw, converted))
      return makeError("{0} is not valid UTF-16; save it as UTF-8", path);
    text = converted;
  }
  while (text.consume_front("\xEF\xBB\xBF")) {
  }
  return text.str();
}

std::string joinPath(llvm::StringRef folder, llvm::StringRef name) {
  llvm::SmallString<256> path(folder);
  llvm::sys::path::append(path, name);
  return std::string(path);
}

bool isPresent(llvm::StringRef path) {
  struct stat status = {};
  return lstat(path.str().c_str(), &status) == 0;
}

} // namespace diecast
