// One model's part of the hub cache.

#include "compiler/hub/Cache.h"

#include "compiler/support/Failure.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace diecast::hub {
namespace {

namespace fs = llvm::sys::fs;

llvm::Error cacheFailure(llvm::StringRef path, std::error_code cause) {
  return makeError("cannot write {0}: {1}; point HF_HOME at a folder that you can write to", path,
                   cause.message());
}

llvm::Error createParent(llvm::StringRef path) {
  llvm::StringRef parent = llvm::sys::path::parent_path(path);
  std::error_code cause = fs::create_directories(parent, /*IgnoreExisting=*/true, fs::all_all);
  return cause ? cacheFailure(parent, cause) : llvm::Error::success();
}

void tryToWrite(const std::string &path, llvm::StringRef content) {
  llvm::consumeError(createParent(path));
  std::string temporary = path + "." + std::to_string(getpid()) + ".tmp";
  int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return;
  bool written = write(descriptor, content.data(), content.size()) == std::ssize(content);
  if (close(descriptor) != 0 || !written || fs::rename(temporary, path))
    unlink(temporary.c_str());
}

} // namespace

bool staysInside(llvm::StringRef path) {
  return !path.contains('\0') && llvm::none_of(llvm::split(path, '/'), [](llvm::StringRef part) {
    return part.empty() || part == "." || part == "..";
  });
}

Cache::Cache(const std::string &root, llvm::StringRef model) {
  std::string name = "models--" + llvm::join(llvm::split(model, '/'), "--");
  folder = root + "/" + name;
  lockFolder = root + "/.locks/" + name;
}

std::string Cache::snapshotFolder(const std::string &commit) const {
  return folder + "/snapshots/" + commit;
}

bool Cache::has(const std::string &commit, const std::string &file) const {
  return fs::is_regular_file(snapshotFolder(commit) + "/" + file);
}

bool Cache::knowsAbsent(const std::string &commit, const std::string &file) const {
  return fs::exists(folder + "/.no_exist/" + commit + "/" + file);
}

std::string Cache::findCommit(const std::string &revision) const {
  if (isHash(revision, 40))
    return revision;
  auto file = llvm::MemoryBuffer::getFile(folder + "/refs/" + revision);
  llvm::StringRef commit = file ? (*file)->getBuffer().trim() : "";
  return isHash(commit, 40) ? commit.str() : "";
}

void Cache::rememberAbsent(const std::string &commit, const std::string &file) const {
  tryToWrite(folder + "/.no_exist/" + commit + "/" + file, "");
}

void Cache::rememberCommit(const std::string &revision, const std::string &commit) const {
  if (findCommit(revision) != commit)
    tryToWrite(folder + "/refs/" + revision, commit);
}

llvm::Error Cache::add(const std::string &commit, const RemoteFile &file,
                       llvm::function_ref<llvm::Error(const std::string &)> fill) const {
  std::string blob = folder + "/blobs/" + file.etag;
  std::string link = snapshotFolder(commit) + "/" + file.name;
  std::string lockPath = lockFolder + "/" + file.etag + ".lock";
  for (const std::string &path : {blob, link, lockPath})
    DIECAST_CHECK(createParent(path));

  int lock = open(lockPath.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  if (lock < 0)
    return cacheFailure(lockPath, llvm::errnoAsErrorCode());
  auto unlocker = llvm::make_scope_exit([&] { close(lock); });
  // On a file system without locks, the checksum still catches two writers that collide.
  if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    printNote("waiting for another program that is downloading {0}", file.name);
    flock(lock, LOCK_EX);
  }
  if (has(commit, file.name))
    return llvm::Error::success();

  if (uint64_t size = 0; fs::file_size(blob, size) || size != file.size.value_or(size))
    DIECAST_CHECK(fill(blob));
  std::string target = "../../blobs/" + file.etag;
  for (size_t depth = llvm::count(file.name, '/'); depth > 0; --depth)
    target.insert(0, "../");
  // Anything that is there now is a link to a blob that was deleted.
  unlink(link.c_str());
  // Where there are no symbolic links, the snapshot holds the file itself.
  if (symlink(target.c_str(), link.c_str()) != 0 && rename(blob.c_str(), link.c_str()) != 0)
    return cacheFailure(link, llvm::errnoAsErrorCode());
  return llvm::Error::success();
}

} // namespace diecast::hub
