// Stands in for the calls of NCCL that move bytes among the GPUs of one thread. It follows nccl.h.
//
// A group becomes copies in the receivers' streams, which wait for the senders' streams. A sender's
// stream then waits until its bytes have been taken. Calls that would hang a real program, because
// no other matches them, are hazards.
#include "tools/sim/driver/Driver.h"

#include <algorithm>
#include <cstring>

using namespace diecast::sim;

namespace {

enum NcclResult : uint8_t {
  NcclSuccess = 0,
  NcclCudaError = 1,
  NcclInvalidArgument = 4,
  NcclInvalidUsage = 5
};

struct Communicator {
  /// The card of each rank. The ranks of one communicator share this.
  std::shared_ptr<const std::vector<int>> cards;
  int rank;
};
using Comm = struct CommHandle *;

/// A send or a receive.
struct Message {
  const void *ranks;
  int from, to;
  uint64_t address, bytes;
  std::shared_ptr<Stream> stream;
};

struct NcclState {
  Handles<Comm, Communicator> comms;
  int groupDepth = 0;
  std::vector<Message> sends, receives;
};

/// Never destroyed, as the driver is not.
NcclState &ncclState() {
  static auto *state = new NcclState;
  return *state;
}

int ncclCall(const std::function<void(Driver &, NcclState &)> &body) {
  CUresult result = call([&](Driver &driver) { body(driver, ncclState()); }, Needs::Init);
  return result == CUDA_SUCCESS                ? NcclSuccess
         : result == CUDA_ERROR_INVALID_VALUE  ? NcclInvalidArgument
         : result == CUDA_ERROR_INVALID_HANDLE ? NcclInvalidArgument
         : result == CUDA_ERROR_NOT_PERMITTED  ? NcclInvalidUsage
                                               : NcclCudaError;
}

uint64_t bytesOfNcclType(int type) {
  // In the order of ncclDataType_t.
  static constexpr std::array<uint8_t, 10> sizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  require(type >= 0 && type < std::ssize(sizes));
  return sizes[type];
}

void addMessage(Driver &driver, NcclState &state, bool sends, const void *pointer, uint64_t bytes,
                int peer, Comm handle, CUstream stream) {
  const Communicator &comm = *state.comms[handle];
  auto address = reinterpret_cast<uint64_t>(pointer);
  auto card = static_cast<unsigned>((*comm.cards)[comm.rank]);
  require(peer >= 0 && peer < std::ssize(*comm.cards));
  if (state.groupDepth == 0)
    refuseCall("of NCCL outside a group");
  const Allocation *allocation = driver.memory.find(address, bytes);
  if (!allocation)
    throw Fault{FaultKind::Address, concat("NCCL: ", driver.memory.describeMiss(address, bytes))};
  if (allocation->isOnPeerOf(card) || driver.streams[stream]->card != card)
    throw Fault{FaultKind::Rule, concat("NCCL: the buffer and the stream of rank ", comm.rank,
                                        " must be those of GPU ", card)};
  (sends ? state.sends : state.receives)
      .push_back({comm.cards.get(), sends ? comm.rank : peer, sends ? peer : comm.rank, address,
                  bytes, driver.streams[stream]});
}

void queueGroup(Driver &driver, std::vector<Message> sends, const std::vector<Message> &receives) {
  auto unmatched = [](const Message &message) {
    return Fault{FaultKind::Rule,
                 concat("NCCL: nothing in its group matches the ", message.bytes,
                        " bytes from rank ", message.from, " to rank ", message.to)};
  };
  std::map<std::shared_ptr<Stream>, Marker> starts;
  for (const Message &send : sends)
    starts.try_emplace(send.stream, driver.endOf(send.stream));
  std::vector<std::pair<std::shared_ptr<Stream>, Marker>> taken;
  for (const Message &receive : receives) {
    auto send = std::ranges::find_if(sends, [&](const Message &each) {
      return each.ranks == receive.ranks && each.from == receive.from && each.to == receive.to;
    });
    if (send == sends.end() || send->bytes != receive.bytes)
      throw unmatched(receive);
    auto copy = [&driver, from = send->address, to = receive.address, bytes = receive.bytes] {
      const Allocation *source = driver.memory.find(from, bytes),
                       *target = driver.memory.find(to, bytes);
      if (!source || !target)
        throw Fault{FaultKind::Address, "NCCL: a buffer was freed before its transfer"};
      std::memmove(target->at(to), source->at(from), bytes);
    };
    driver.enqueue(receive.stream, {.action = copy, .awaited = starts.at(send->stream)});
    taken.emplace_back(send->stream, driver.endOf(receive.stream));
    sends.erase(send);
  }
  if (!sends.empty())
    throw unmatched(sends.front());
  for (auto &[stream, marker] : taken)
    driver.enqueue(stream, {.awaited = marker});
}

} // namespace

#pragma GCC visibility push(default)
extern "C" {

const char *ncclGetErrorString(int result) {
  return result == NcclSuccess           ? "no error"
         : result == NcclCudaError       ? "unhandled cuda error"
         : result == NcclInvalidArgument ? "invalid argument"
                                         : "invalid usage";
}

int ncclGetVersion(int *version) {
  *version = 21501;
  return NcclSuccess;
}

int ncclCommInitAll(Comm *comms, int count, const int *devices) {
  return ncclCall([&](Driver &driver, NcclState &state) {
    require(count > 0 && count <= driver.deviceCount);
    auto cards = std::make_shared<std::vector<int>>();
    for (int rank = 0; rank < count; ++rank) {
      int card = devices ? devices[rank] : rank;
      require(card >= 0 && card < driver.deviceCount && std::ranges::count(*cards, card) == 0);
      cards->push_back(card);
    }
    for (int rank = 0; rank < count; ++rank)
      comms[rank] = state.comms.add(std::make_shared<Communicator>(Communicator{cards, rank}));
  });
}

int ncclCommDestroy(Comm comm) {
  return ncclCall([&](Driver &, NcclState &state) { state.comms.remove(comm); });
}

int ncclCommAbort(Comm comm) { return ncclCommDestroy(comm); }

int ncclCommGetAsyncError(Comm comm, int *error) {
  return ncclCall([&](Driver &, NcclState &state) {
    state.comms[comm];
    *error = NcclSuccess;
  });
}

int ncclGroupStart() {
  return ncclCall([](Driver &, NcclState &state) { ++state.groupDepth; });
}

int ncclGroupEnd() {
  return ncclCall([](Driver &driver, NcclState &state) {
    require(state.groupDepth > 0, CUDA_ERROR_NOT_PERMITTED);
    if (--state.groupDepth == 0)
      queueGroup(driver, std::exchange(state.sends, {}), std::exchange(state.receives, {}));
  });
}

int ncclSend(const void *source, size_t count, int type, int peer, Comm comm, CUstream stream) {
  return ncclCall([&](Driver &driver, NcclState &state) {
    addMessage(driver, state, /*sends=*/true, source, count * bytesOfNcclType(type), peer, comm,
               stream);
  });
}

int ncclRecv(void *target, size_t count, int type, int peer, Comm comm, CUstream stream) {
  return ncclCall([&](Driver &driver, NcclState &state) {
    addMessage(driver, state, /*sends=*/false, target, count * bytesOfNcclType(type), peer, comm,
               stream);
  });
}

int ncclAllGather(const void *source, void *target, size_t count, int type, Comm comm,
                  CUstream stream) {
  return ncclCall([&](Driver &driver, NcclState &state) {
    uint64_t bytes = count * bytesOfNcclType(type);
    for (int peer = 0; peer < std::ssize(*state.comms[comm]->cards); ++peer) {
      addMessage(driver, state, /*sends=*/true, source, bytes, peer, comm, stream);
      addMessage(driver, state, /*sends=*/false, static_cast<char *>(target) + peer * bytes, bytes,
                 peer, comm, stream);
    }
  });
}
}
#pragma GCC visibility pop
