// MemoryFile over Linux's memfd_create.
#include "compiler/artifact/MemoryFile.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

#include <sys/mman.h>
#include <unistd.h>

namespace diecast {

llvm::Expected<MemoryFile> MemoryFile::create(llvm::StringRef content) {
  auto refuse = [](std::error_code error) {
    return llvm::createStringError("cannot make a temporary file in memory: " + error.message());
  };
  MemoryFile file(memfd_create("diecast", 0));
  if (file.descriptor < 0)
    return refuse(llvm::errnoAsErrorCode());
  llvm::raw_fd_ostream stream(file.descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
  stream << content;
  if (std::error_code error = stream.error()) {
    stream.clear_error();
    return refuse(error);
  }
  return file;
}

MemoryFile::~MemoryFile() {
  if (descriptor >= 0)
    close(descriptor);
}

std::string MemoryFile::path() const { return "/proc/self/fd/" + std::to_string(descriptor); }

llvm::Expected<std::string> MemoryFile::read() const {
  auto buffer = llvm::MemoryBuffer::getFile(path());
  if (!buffer)
    return llvm::createFileError(path(), buffer.getError());
  return (*buffer)->getBuffer().str();
}

} // namespace diecast
