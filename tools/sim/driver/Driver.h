// The state behind the stand-in libcuda.so.1, and the wrapper that each of its calls goes through.
#pragma once

#include "tools/sim/Fault.h"
#include "tools/sim/machine/Device.h"

#include <functional>
#include <mutex>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

namespace diecast::sim {

/// Thrown to return an error that the real driver also returns, and that a program may expect.
struct DriverError {
  CUresult code;
};

inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!condition)
    throw DriverError{code};
}

/// The live objects of one kind, so that a stale handle is an error and not a crash.
template <typename Handle, typename T>
class Handles {
public:
  Handle add(std::shared_ptr<T> object) {
    auto handle = reinterpret_cast<Handle>(next += 16);
    objects[handle] = std::move(object);
    return handle;
  }
  const std::shared_ptr<T> &operator[](Handle handle) const {
    require(objects.contains(handle), CUDA_ERROR_INVALID_HANDLE);
    return objects.at(handle);
  }
  void remove(Handle handle) { require(objects.erase(handle), CUDA_ERROR_INVALID_HANDLE); }

private:
  std::unordered_map<Handle, std::shared_ptr<T>> objects;
  uintptr_t next = 0x1000;
};

struct Stream;

/// The point at which a stream has run so many items.
struct Marker {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
  /// With several cards, what is known of them all at that point, once it is reached.
  std::shared_ptr<PeerView> view = nullptr;

  bool isReached() const;
};

/// A launch, or else an action, or else a wait for another stream.
struct Work {
  std::shared_ptr<const Launch> launch = nullptr;
  std::function<void()> action = nullptr;
  Marker awaited = {};
  /// What the host knew of the cards when it queued this.
  PeerView known = {};
};

struct Stream {
  std::deque<Work> queue;
  uint64_t done = 0;
  unsigned card = 0;
  /// How many launches at the front of the queue its card is running.
  size_t running = 0;
  /// The views of markers that it has yet to reach, in order.
  std::deque<std::pair<uint64_t, std::shared_ptr<PeerView>>> dueViews;
  /// Whether it is ordered with the default stream.
  bool blocking = false;
  /// The position that a query last found not ready.
  uint64_t queried = 0;
};

struct Event {
  Marker marker;
  bool keepsTime = false;
  unsigned card = 0;
};

struct Module {
  /// Kernels point into it.
  std::string text;
  std::map<std::string, Kernel, std::less<>> kernels;
  std::map<std::string, CUfunction, std::less<>> functions;
  /// The address and size of each global variable.
  std::map<std::string, std::pair<uint64_t, uint64_t>, std::less<>> variables;
};

struct Graph {
  struct Node {
    Launch launch;
    const Graph *graph;
    /// The nodes that it depends on, and whether each edge is programmatic.
    std::vector<std::pair<const Node *, bool>> edges;
  };
  std::deque<Node> nodes;
  std::vector<CUgraphNode> handles;
};

class Driver : public Machine {
public:
  Driver();

  const std::shared_ptr<Stream> &stream(CUstream handle) const;
  std::shared_ptr<Stream> createStream(unsigned card, bool blocking);
  /// Queues work. Nothing runs until the host waits for it.
  void enqueue(const std::shared_ptr<Stream> &stream, Work work);
  Marker endOf(const std::shared_ptr<Stream> &stream) const;
  /// Runs as little as it can to reach the markers.
  void wait(std::span<const Marker> markers);
  void wait(const Marker &marker) { wait({&marker, 1}); }
  void waitForAll();
  /// Says "not ready" the first time and finishes the work the second.
  void query(const Marker &marker);
  /// Runs as little as it can to change the mapped memory that the host polls.
  void runUntilChanged(uint64_t address);
  bool isIdle() const;

  /// Prints a fault, notes it for `diecast-sim`, and returns the error that is now sticky.
  CUresult report(const Fault &fault);

  std::deque<Device> cards;
  int version, deviceCount;
  bool hasPeerAccess;
  int majorCapability = 9, minorCapability = 0;
  bool initialized = false;
  CUresult stickyError = CUDA_SUCCESS;
  std::array<unsigned, maxCardCount> contextReferences{};
  uint64_t calls = 0;
  /// The pinned allocations that the program has mapped for the device.
  std::set<uint64_t> mapped;

  Handles<CUstream, Stream> streams;
  Handles<CUevent, Event> events;
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Kernel> functions;
  Handles<CUgraph, Graph> graphs;
  Handles<CUgraphNode, Graph::Node> nodes;
  Handles<CUgraphExec, std::vector<Work>> executables;

private:
  /// Does some of a stream's work before the marker. Returns false if that has to wait.
  bool advance(const Marker &marker);
  void endWork(Stream &stream, size_t count);
  /// Lets the other streams run, as far as they can or at random.
  bool advanceOthers(const Marker &marker);
  /// Lets time pass if some thread is waiting for that, and else reports a deadlock.
  void endStall();
  void runUpTo(const Marker &marker);
  void endWait();
  void recordCounts();

  std::vector<std::shared_ptr<Stream>> allStreams;
  /// One for each card.
  std::vector<std::shared_ptr<Stream>> defaultStreams;
  PeerView knownToHost;
  /// The time at which the host began to wait.
  uint64_t waitStart = 0;
};

/// Appends a line to the journal of `diecast-sim`, if there is one.
void record(const std::string &line);

/// The contexts that this thread has made current; the last one is.
std::vector<CUcontext> &contextStack();
/// Each card has one context.
constexpr uintptr_t firstContext = 0xC0000;
inline unsigned cardOf(CUcontext context) {
  return reinterpret_cast<uintptr_t>(context) - firstContext;
}
inline unsigned currentCard() { return cardOf(contextStack().back()); }

enum class Needs : uint8_t { Nothing, Init, Context };

/// Runs the body of a driver call under the driver's lock, and turns what it throws into a code.
CUresult call(const std::function<void(Driver &)> &body, Needs needs = Needs::Context);

/// Reports a driver call, or a use of one, that the simulator lacks.
[[noreturn]] void refuseCall(std::string_view what);

} // namespace diecast::sim
