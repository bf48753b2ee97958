// The simulated GPUs, and the grids that run on them.
#pragma once

#include "tools/sim/Protocol.h"
#include "tools/sim/machine/Forms.h"
#include "tools/sim/machine/Races.h"
#include "tools/sim/machine/Reads.h"

#include <deque>
#include <map>
#include <span>

namespace diecast::sim {

/// The limits of an H100.
namespace limits {
constexpr uint32_t threadsPerBlock = 1024;
constexpr uint32_t threadsPerSm = 2048;
constexpr uint32_t blocksPerSm = 32;
constexpr uint32_t registersPerSm = 65536;
constexpr uint32_t sharedBytesPerSm = 233472;
constexpr uint32_t sharedBytesPerBlock = 232448;
constexpr uint32_t sharedBytesWithoutOptIn = 49152;
constexpr uint32_t localBytesPerThread = 524288;
constexpr uint32_t parameterBytes = 4096;
constexpr uint32_t portableClusterBlocks = 8;
constexpr uint32_t clusterBlocks = 16;
constexpr Dim3 blockSize{1024, 1024, 64};
constexpr Dim3 gridSize{0x7FFFFFFF, 65535, 65535};
} // namespace limits

/// When asynchronous copies land, and how long a warp runs before another does.
enum class Timing : uint8_t { Late, Early, Random };

struct Options {
  uint64_t seed = 0;
  uint32_t smCount = 132;
  uint32_t cardCount = 1;
  /// What an idle 80 GB card has free once a program has opened it.
  uint64_t memoryBytes = uint64_t{80'548} << 20;
  bool checkRaces = true;
  bool reports = false;

  Timing timing() const { return static_cast<Timing>(std::min<uint64_t>(seed / 2, 2)); }
};

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Dim3 grid{}, block{};
  uint32_t dynamicSharedBytes = 0;
  std::vector<uint8_t> parameters;
  /// Whether it may start once the launch before it has signalled.
  bool programmatic = false;
  /// Whether all its blocks must be resident at once.
  bool cooperative = false;
  /// If the launch or the kernel names one.
  std::optional<Dim3> explicitCluster = std::nullopt;

  Dim3 cluster() const { return explicitCluster.value_or(Dim3{1, 1, 1}); }
  uint32_t clusterBlocks() const { return volume(cluster()); }
  Dim3 clusterCounts() const;
  /// Blocks are numbered cluster by cluster.
  Dim3 blockIndex(uint32_t number) const;
  unsigned warpsPerBlock() const { return alignUp(volume(block), warpSize) / warpSize; }
  uint32_t sharedEnd() const { return sharedBase + kernel->staticSharedBytes + dynamicSharedBytes; }
};

/// Throws a Fault if the hardware would refuse the launch.
void validate(const Launch &launch, uint32_t smCount);
/// How many blocks fit on one SM.
uint32_t occupancy(const Kernel &kernel, uint32_t threads, uint32_t dynamicSharedBytes);

Dim3 delinearize(const Dim3 &size, uint64_t number);
std::string format(const Dim3 &size);

/// What the cards share.
struct Machine {
  explicit Machine(const Options &options) : options(options), memory(options.memoryBytes) {}

  const Options options;
  Memory memory;
  PeerHistory peerHistory;
  /// What `%globaltimer` gives. It moves only when nothing else does.
  uint64_t nanoseconds = 0;
  /// Whether a thread has read it since it moved.
  bool isClockWatched = false;
  /// By kernel name, since the caller last emptied it.
  std::map<std::string, KernelRow> rows;
};

class Device;
struct Cluster;

/// A launch in progress.
struct Grid {
  Grid(Device &device, const Launch &launch, uint32_t id);
  Grid(const Grid &) = delete;
  Grid &operator=(const Grid &) = delete;
  ~Grid();

  bool isComplete() const { return finished == blockCount; }
  /// Whether a thread of this grid can rely on grid `other` having completed.
  bool knowsComplete(uint32_t other, bool waited) const;
  /// How many of the chain's first grids a thread can rely on having completed.
  uint32_t horizon(bool waited) const;

  Device &device;
  const Launch &launch;
  const Kernel &kernel;
  /// Its place in the chain of launches that may overlap.
  uint32_t id;
  /// Its place among all grids of its card.
  uint64_t serial;
  PeerView acquiredFromPeers;
  uint64_t blockCount;
  uint64_t started = 0, signalled = 0, finished = 0;
  /// The n-th cluster to start is number firstCluster + n * clusterStride, modulo their count.
  uint64_t firstCluster = 0, clusterStride = 1;
  std::deque<std::unique_ptr<Cluster>> resident;

  uint32_t horizonAtStart = 0;
  uint32_t horizonAfterWait = 0;
  bool anyWaited = false;
  bool signalledBeforeWaiting = false;

  KernelCounts counts{};
  /// These are null without --report.
  std::unique_ptr<Forms> forms;
  std::unique_ptr<Reads> reads;
};

class Device {
public:
  Device(Machine &machine, unsigned index)
      : machine(machine), options(machine.options), index(index),
        randomState(options.seed + index) {}

  /// Takes on a chain of launches. Each but the first is programmatic, so they may overlap.
  void start(std::span<const Launch *const> launches);
  bool isBusy() const { return !chain.empty(); }
  /// Runs the chain until it ends, stalls or lets another card have a turn. Returns whether
  /// anything happened.
  bool run();
  [[noreturn]] void reportDeadlock() const;

  /// What is known of all cards once the chain's first grids have ended, this many.
  const PeerView &viewAfter(uint32_t grids);
  uint64_t endedGrids() const { return gridsBeforeChain; }

  const Grid &grid(uint32_t id) const { return chain[id]; }
  /// Whether a block of this grid should stop at its signal, to let the next grid get ahead of it.
  bool pausesAtSignal(const Grid &grid) const;
  uint64_t random();
  /// Whether something that may happen now or later happens now.
  bool hurries() {
    return options.timing() == Timing::Random ? random() & 1 : options.timing() == Timing::Early;
  }

  Machine &machine;
  const Options &options;
  const unsigned index;
  /// A bit for each card whose memory it may use.
  uint32_t enabledPeers = 0;
  /// What is known of all cards between chains.
  PeerView view;
  GlobalHistory history;
  /// The address of mapped memory that the host is reading over and over, or 0.
  uint64_t polledByHost = 0;

private:
  bool startsEarly() const { return options.seed % 2 == 0; }
  void shuffleClusters(Grid &grid);
  bool startCluster();
  bool resumeClusters();
  bool advance(std::unique_ptr<Cluster> cluster);
  void retire(Grid &grid);

  std::deque<Grid> chain;
  uint64_t gridsBeforeChain = 0;
  /// What `viewAfter` has given so far.
  std::deque<PeerView> views;
  /// The first grid that is not complete, and the first with blocks left to start.
  size_t oldest = 0, starting = 0;
  /// The share of the SMs that resident blocks hold.
  uint64_t occupied = 0;
  uint64_t randomState;
};

} // namespace diecast::sim
