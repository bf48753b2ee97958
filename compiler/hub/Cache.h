// One model's part of the hub cache, which is shared with huggingface_hub:
//
//   models--OWNER--MODEL/blobs/ETAG               the content of a file
//   models--OWNER--MODEL/snapshots/COMMIT/FILE    a link to that
//   models--OWNER--MODEL/.no_exist/COMMIT/FILE    the commit has no such file
//   models--OWNER--MODEL/refs/REVISION            the commit that a branch or tag last named
//   .locks/models--OWNER--MODEL/ETAG.lock         held while that blob is downloaded
#pragma once

#include "compiler/hub/Download.h"

namespace diecast::hub {

/// Whether `path` is relative and stays inside the folder that it is joined to.
bool staysInside(llvm::StringRef path);

class Cache {
public:
  Cache(const std::string &root, llvm::StringRef model);

  std::string snapshotFolder(const std::string &commit) const;
  bool has(const std::string &commit, const std::string &file) const;
  bool knowsAbsent(const std::string &commit, const std::string &file) const;
  /// Empty if the revision is not known.
  std::string findCommit(const std::string &revision) const;

  /// These two only save later requests, so they do nothing in a cache that is read-only.
  void rememberAbsent(const std::string &commit, const std::string &file) const;
  void rememberCommit(const std::string &revision, const std::string &commit) const;

  /// Links `file` into the snapshot. If its blob is missing, `fill` has to write that path.
  llvm::Error add(const std::string &commit, const RemoteFile &file,
                  llvm::function_ref<llvm::Error(const std::string &)> fill) const;

private:
  std::string folder;
  std::string lockFolder;
};

} // namespace diecast::hub
