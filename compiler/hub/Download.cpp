// Downloads one file, resuming where an earlier try stopped, and checks it.

#include "compiler/hub/Download.h"

#include "compiler/hub/Backoff.h"
#include "compiler/support/Failure.h"
#include "compiler/support/ProgressBar.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

namespace diecast::hub {
namespace {

constexpr double megabyte = 1e6;

/// A bar on a terminal; elsewhere one line, so that a log shows where the time went.
class Progress {
public:
  Progress(const RemoteFile &file, uint64_t start, bool drawsBar)
      : total(file.size.value_or(0)), start(start), bar(drawsBar && total >= megabyte) {
    if (total >= megabyte)
      printNote("{0} {1} ({2:F0} MB)", start > 0 ? "resuming" : "downloading", file.name,
                total / megabyte);
  }

  void erase() const { bar.erase(); }

  void update(uint64_t done) {
    start = std::min(start, done);
    bar.update(done, total, [&](double seconds) {
      return llvm::formatv("{0:F1} MB/s", (done - start) / megabyte / seconds).str();
    });
  }

private:
  uint64_t total;
  uint64_t start;
  ProgressBar bar;
};

uint64_t sizeOf(int descriptor) { return lseek(descriptor, 0, SEEK_END); }

/// OpenSSL's digests use the processor's SHA instructions, which LLVM's do not.
std::string hashFile(int descriptor, const EVP_MD *algorithm, llvm::StringRef prefix) {
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX *)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), algorithm);
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  std::vector<char> buffer(1 << 20);
  ssize_t count = 0;
  for (off_t offset = 0; (count = pread(descriptor, buffer.data(), buffer.size(), offset)) > 0;
       offset += count)
    EVP_DigestUpdate(context.get(), buffer.data(), count);
  std::vector<uint8_t> digest(EVP_MD_size(algorithm));
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return llvm::toHex(digest, /*LowerCase=*/true);
}

bool isIntact(int descriptor, const RemoteFile &file) {
  uint64_t size = sizeOf(descriptor);
  if (file.size && size != *file.size)
    return false;
  llvm::StringRef etag = file.etag;
  if (isHash(etag, 64))
    return etag.equals_insensitive(hashFile(descriptor, EVP_sha256(), ""));
  if (!isHash(etag, 40))
    return true;
  // Some mirrors give a file's plain SHA-1 in place of its Git id.
  std::string gitHeader = "blob " + std::to_string(size) + '\0';
  return etag.equals_insensitive(hashFile(descriptor, EVP_sha1(), gitHeader)) ||
         etag.equals_insensitive(hashFile(descriptor, EVP_sha1(), ""));
}

llvm::Error writeFailure(const std::string &path, int cause) {
  return makeError("cannot write {0}: {1}; make room, or point HF_HOME at another folder", path,
                   std::strerror(cause));
}

/// Appends the rest of the file. A try that gets further than all before it is resumed at once.
llvm::Error transfer(HttpClient &client, const RemoteFile &file, const std::string &path,
                     int descriptor, bool showsProgress) {
  uint64_t furthest = sizeOf(descriptor);
  Progress progress(file, furthest, showsProgress);
  int writeError = 0;
  bool overran = false;
  auto store = [&](uint64_t offset, llvm::StringRef bytes) {
    overran = file.size && offset + bytes.size() > *file.size;
    while (!overran && !writeError && !bytes.empty()) {
      ssize_t count = pwrite(descriptor, bytes.data(), bytes.size(), offset);
      if (count < 0) {
        writeError = errno;
        break;
      }
      bytes = bytes.drop_front(count);
      progress.update(offset += count);
    }
    return bytes.empty();
  };

  for (Backoff backoff; sizeOf(descriptor) != file.size;) {
    Response response = client.get(file.url, sizeOf(descriptor), store);
    progress.erase();
    if (writeError)
      return writeFailure(path, writeError);
    // After status 416 there is no more to get, and the check decides about what is there.
    if (overran || (response.failure.empty() && (response.status < 300 || response.status == 416)))
      break;
    if (!response.isTransient())
      return makeError("cannot download {0} ({1}); check your access to the model and any proxy",
                       file.url, response.describe());
    if (sizeOf(descriptor) > furthest) {
      furthest = sizeOf(descriptor);
      backoff = {};
    } else if (!backoff.waitAfter(response, file.name)) {
      return makeError("cannot download {0} ({1}); run the command again to resume", file.url,
                       response.describe());
    }
  }
  return llvm::Error::success();
}

} // namespace

bool isHash(llvm::StringRef text, size_t digits) {
  return text.size() == digits && llvm::all_of(text, llvm::isHexDigit);
}

llvm::Error download(HttpClient &client, const RemoteFile &file, const std::string &path,
                     bool showsProgress) {
  std::string partial = path + ".incomplete";
  int descriptor = open(partial.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return writeFailure(partial, errno);
  auto closer = llvm::make_scope_exit([&] { close(descriptor); });

  auto space = llvm::sys::fs::disk_space(partial);
  if (file.size && space && space->capacity > 0 && space->free + sizeOf(descriptor) < *file.size)
    return makeError("{0} needs {1:F0} MB, but the disk of {2} has {3:F0} MB free; make room, or "
                     "point HF_HOME at another disk",
                     file.name, *file.size / megabyte, path, space->free / megabyte);

  // What an earlier run left may be the damaged part, so a resumed file gets a second chance.
  for (int chances = sizeOf(descriptor) > 0 ? 2 : 1; chances > 0; --chances) {
    DIECAST_CHECK(transfer(client, file, partial, descriptor, showsProgress));
    if (isIntact(descriptor, file)) {
      if (fsync(descriptor) != 0 || rename(partial.c_str(), path.c_str()) != 0)
        return writeFailure(path, errno);
      return llvm::Error::success();
    }
    if (ftruncate(descriptor, 0) != 0)
      return writeFailure(partial, errno);
  }
  unlink(partial.c_str());
  return makeError("{0} arrived with the wrong size or checksum; try again, and check any proxy or "
                   "mirror",
                   file.url);
}

} // namespace diecast::hub
