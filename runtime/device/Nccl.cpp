// One thread drives all ranks, so every transfer is one group of calls.
#include "runtime/device/Nccl.h"

#include "runtime/support/Text.h"

#include <dlfcn.h>
#include <utility>

namespace diecast::runtime {

/// ncclUint8.
constexpr int ncclByteType = 1;
/// 2.15.1 is the first with kernels for the H100.
constexpr int leastNcclVersion = 21501;
constexpr const char *ncclRemedy = "install NCCL 2.15 or newer, such as the package libnccl2, and "
                                   "put its folder in LD_LIBRARY_PATH";

Result<std::unique_ptr<Nccl>> Nccl::open(std::span<const int> ordinals) {
  // It stays loaded, since it keeps threads of its own.
  void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail("several GPUs need NCCL, which was not found (", dlerror(), "); ", ncclRemedy);
  auto nccl = std::make_unique<Nccl>();
  const char *missing = nullptr;
  auto find = [&]<typename Function>(const char *name, Function &function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    missing = function ? missing : name;
  };
  int (*getVersion)(int *) = nullptr;
  find("ncclGetVersion", getVersion);
  find("ncclCommInitAll", nccl->initAll);
  find("ncclCommDestroy", nccl->destroy);
  find("ncclCommAbort", nccl->abort);
  find("ncclCommGetAsyncError", nccl->getAsyncError);
  find("ncclGetErrorString", nccl->getErrorString);
  find("ncclGroupStart", nccl->groupStart);
  find("ncclGroupEnd", nccl->groupEnd);
  find("ncclAllGather", nccl->allGather);
  find("ncclSend", nccl->send);
  find("ncclRecv", nccl->receive);
  if (missing)
    return fail("libnccl.so.2 has no ", missing, "; ", ncclRemedy);
  if (int version = 0; getVersion(&version) != 0 || version < leastNcclVersion)
    return fail("libnccl.so.2 has the version code ", version, "; ", ncclRemedy);

  std::vector<Comm> comms(ordinals.size());
  DIECAST_TRY(
      nccl->check(nccl->initAll(comms.data(), static_cast<int>(comms.size()), ordinals.data()),
                  "join the GPUs"));
  nccl->comms = std::move(comms);
  return nccl;
}

Status Nccl::check(int result, const char *action) const {
  if (result == 0)
    return ok();
  return fail("NCCL cannot ", action, ": ", getErrorString(result),
              "; run with NCCL_DEBUG=WARN to see why");
}

Status Nccl::addToGroup(std::span<const Part> ranks, uint64_t slotBytes, bool isAllToAll) {
  auto added = [&](int result) { return check(result, "queue a transfer"); };
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    auto [source, target, stream] = ranks[rank];
    auto slot = [&](uint64_t start, int peer) {
      return reinterpret_cast<void *>(start + peer * slotBytes);
    };
    if (!isAllToAll)
      DIECAST_TRY(added(allGather(slot(source, 0), slot(target, 0), slotBytes, ncclByteType,
                                  comms[rank], stream)));
    for (int peer = 0; isAllToAll && peer < std::ssize(ranks); ++peer) {
      DIECAST_TRY(
          added(send(slot(source, peer), slotBytes, ncclByteType, peer, comms[rank], stream)));
      DIECAST_TRY(
          added(receive(slot(target, peer), slotBytes, ncclByteType, peer, comms[rank], stream)));
    }
  }
  return ok();
}

Status Nccl::queue(std::span<const Part> ranks, uint64_t slotBytes, bool isAllToAll) {
  if (comms.empty())
    return fail("a GPU has failed before; start the program again");
  DIECAST_TRY(check(groupStart(), "queue a transfer"));
  Status added = addToGroup(ranks, slotBytes, isAllToAll);
  Status ended = check(groupEnd(), "queue a transfer");
  return added ? ended : added;
}

Status Nccl::checkProgress() const {
  for (Comm comm : comms) {
    int error = 0;
    DIECAST_TRY(check(getAsyncError(comm, &error), "report its state"));
    DIECAST_TRY(check(error, "finish a transfer"));
  }
  return ok();
}

void Nccl::close(int (*how)(Comm)) {
  for (Comm comm : std::exchange(comms, {}))
    how(comm);
}

} // namespace diecast::runtime
