// libFuzzer's entry point, and scratch files.
#include "test/fuzz/Fuzzing.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <fstream>

namespace diecast::fuzzing {

void require(bool condition, const char *claim) {
  if (condition)
    return;
  llvm::errs() << "it is not true that " << claim << "\n";
  std::abort();
}

const std::string &scratchFolder() {
  static const struct Folder {
    Folder() {
      llvm::SmallString<128> made;
      require(!llvm::sys::fs::createUniqueDirectory("diecast-fuzz", made), "TMPDIR can be written");
      path = made.str();
    }
    ~Folder() { std::ignore = llvm::sys::fs::remove_directories(path); }
    std::string path;
  } folder;
  return folder.path;
}

std::string writeScratchFile(llvm::StringRef name, llvm::StringRef bytes) {
  std::string path = scratchFolder() + "/" + name.str();
  // Some file systems flush a file that is written again in place.
  std::remove(path.c_str());
  require(std::ofstream(path).write(bytes.begin(), bytes.size()).flush().good(),
          "the disk has room");
  return path;
}

std::string asSafetensors(llvm::StringRef input) {
  if (!input.starts_with('{'))
    return input.str();
  auto [header, data] = input.split('\0');
  std::string length(8, '\0');
  llvm::support::endian::write64le(length.data(), header.size());
  return length + header.str() + data.str();
}

} // namespace diecast::fuzzing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  diecast::fuzzing::fuzz({reinterpret_cast<const char *>(data), size});
  return 0;
}

/// The shared MLIR and Protobuf are not instrumented, so they would not undo the poisoning that
/// their inline code does here.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0:quarantine_size_mb=32";
}
// NOLINTEND(readability-identifier-naming)
