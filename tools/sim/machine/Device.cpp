// Schedules the blocks of overlapping grids. One cluster runs at a time, until it ends or stalls.
#include "tools/sim/machine/Device.h"

#include "tools/sim/machine/Cluster.h"

#include <algorithm>
#include <numeric>

namespace diecast::sim {
namespace {

/// Divisible by every possible number of blocks on an SM.
constexpr uint64_t wholeSm = 144403552893600;

/// What one cluster holds.
uint64_t shareOfSm(const Launch &launch) {
  return wholeSm / occupancy(*launch.kernel, volume(launch.block), launch.dynamicSharedBytes) *
         launch.clusterBlocks();
}

bool fits(const Dim3 &size, const Dim3 &limit) {
  return std::ranges::equal(size, limit, [](uint32_t a, uint32_t b) { return a >= 1 && a <= b; });
}

void noteCluster(Forms &forms, Dim3 size) {
  if (volume(size) == 1)
    return;
  forms.note("launch in clusters");
  forms.note("cluster along ", size[0] > 1 ? "x" : "", size[1] > 1 ? "y" : "",
             size[2] > 1 ? "z" : "");
  forms.note("cluster of ", volume(size), " blocks");
}

/// Why the hardware would refuse the launch's clusters, if it would.
std::string faultOfClusters(const Launch &launch, uint32_t smCount) {
  const Kernel &kernel = *launch.kernel;
  if (!launch.explicitCluster)
    return kernel.needsCluster ? "it is declared .explicitcluster, and is given no cluster" : "";
  Dim3 size = launch.cluster();
  std::string cluster = concat("the cluster ", format(size));
  uint32_t most =
      std::min(kernel.maxClusterBlocks,
               kernel.allowsLargeClusters ? limits::clusterBlocks : limits::portableClusterBlocks);
  if (!fits(size, {most, most, most}) || volume(size) > most)
    return concat(cluster, " must have 1 to ", most, " blocks");
  if (kernel.requiredCluster && size != *kernel.requiredCluster)
    return concat(cluster, " differs from .reqnctapercluster ", format(*kernel.requiredCluster));
  if (volume(launch.clusterCounts()) * volume(size) != volume(launch.grid))
    return concat(cluster, " does not divide the grid ", format(launch.grid));
  if (shareOfSm(launch) > smCount * wholeSm)
    return concat(cluster, " does not fit on ", smCount, " SMs");
  return "";
}

} // namespace

Dim3 delinearize(const Dim3 &size, uint64_t number) {
  if (number < size[0])
    return {static_cast<uint32_t>(number), 0, 0};
  return {static_cast<uint32_t>(number % size[0]),
          static_cast<uint32_t>(number / size[0] % size[1]),
          static_cast<uint32_t>(number / size[0] / size[1])};
}

std::string format(const Dim3 &size) {
  return concat("(", size[0], ",", size[1], ",", size[2], ")");
}

Dim3 Launch::clusterCounts() const {
  Dim3 size = cluster();
  return {grid[0] / size[0], grid[1] / size[1], grid[2] / size[2]};
}

Dim3 Launch::blockIndex(uint32_t number) const {
  if (!explicitCluster)
    return delinearize(grid, number);
  Dim3 index = delinearize(clusterCounts(), number / clusterBlocks());
  Dim3 within = delinearize(cluster(), number % clusterBlocks());
  for (unsigned axis = 0; axis < index.size(); ++axis)
    index[axis] = index[axis] * cluster()[axis] + within[axis];
  return index;
}

uint32_t occupancy(const Kernel &kernel, uint32_t threads, uint32_t dynamicSharedBytes) {
  uint64_t lanes = alignUp(threads, warpSize);
  uint64_t shared =
      alignUp(uint64_t{sharedBase} + kernel.staticSharedBytes + dynamicSharedBytes, 128);
  return std::min<uint64_t>(
      {limits::blocksPerSm, limits::threadsPerSm / lanes, limits::sharedBytesPerSm / shared,
       limits::registersPerSm / (lanes * alignUp(kernel.registersPerThread, 8))});
}

void validate(const Launch &launch, uint32_t smCount) {
  const Kernel &kernel = *launch.kernel;
  auto refuse = [&](const std::string &reason) {
    throw Fault{FaultKind::Resources, concat("kernel ", kernel.name, ", at launch: ", reason)};
  };
  if (!fits(launch.grid, limits::gridSize))
    refuse(concat("the grid ", format(launch.grid), " is empty or too large"));
  if (!fits(launch.block, limits::blockSize) || volume(launch.block) > kernel.maxThreads)
    refuse(concat("the block ", format(launch.block), " must have 1 to ", kernel.maxThreads,
                  " threads"));
  if (kernel.requiredThreads && launch.block != *kernel.requiredThreads)
    refuse(concat("the block ", format(launch.block), " differs from .reqntid ",
                  format(*kernel.requiredThreads)));
  if (launch.dynamicSharedBytes > kernel.maxDynamicSharedBytes)
    refuse(concat(launch.dynamicSharedBytes, " bytes of dynamic shared memory exceed the kernel's ",
                  kernel.maxDynamicSharedBytes, "; cuFuncSetAttribute raises that"));
  if (occupancy(kernel, volume(launch.block), launch.dynamicSharedBytes) == 0)
    refuse(concat(volume(launch.block), " threads of ", kernel.registersPerThread,
                  " registers do not fit on an SM"));
  if (volume(launch.grid) > UINT32_MAX)
    throw Fault{FaultKind::Unsupported,
                concat("kernel ", kernel.name, ": a grid of 2^32 blocks or more is not supported")};
  if (std::string reason = faultOfClusters(launch, smCount); !reason.empty())
    refuse(reason);
  uint64_t room =
      uint64_t{smCount} * occupancy(kernel, volume(launch.block), launch.dynamicSharedBytes);
  if (launch.cooperative && volume(launch.grid) > room)
    refuse(concat("the cooperative grid has ", volume(launch.grid), " blocks, and ", room, " fit"));
}

Grid::Grid(Device &device, const Launch &launch, uint32_t id)
    : device(device), launch(launch), kernel(*launch.kernel), id(id),
      serial(device.endedGrids() + id), blockCount(volume(launch.grid)),
      forms(device.options.reports ? std::make_unique<Forms>(kernel) : nullptr),
      reads(device.options.reports ? std::make_unique<Reads>() : nullptr) {}

Grid::~Grid() = default;

uint32_t Grid::horizon(bool waited) const { return waited ? horizonAfterWait : horizonAtStart; }

bool Grid::knowsComplete(uint32_t other, bool waited) const {
  return other < horizon(waited) || (waited && other + 1 == id);
}

uint64_t Device::random() { // SplitMix64
  uint64_t bits = randomState += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

bool Device::pausesAtSignal(const Grid &grid) const {
  // A grid whose predecessor still runs will stop at its own wait.
  return startsEarly() && grid.id + 1 < chain.size() &&
         (grid.id == 0 || chain[grid.id - 1].isComplete());
}

void Device::shuffleClusters(Grid &grid) {
  uint64_t count = grid.blockCount / grid.launch.clusterBlocks();
  grid.firstCluster = random() % count;
  do
    grid.clusterStride = 1 + random() % count;
  while (std::gcd(grid.clusterStride, count) != 1);
}

void Device::start(std::span<const Launch *const> launches) {
  history.clear();
  views = {view};
  oldest = starting = occupied = 0;
  for (const Launch *launch : launches)
    shuffleClusters(chain.emplace_back(*this, *launch, chain.size()));
}

bool Device::run() {
  for (bool moved = false; oldest < chain.size(); moved = true) {
    if (moved && options.cardCount > 1 && options.timing() == Timing::Random && random() % 8 == 0)
      return true;
    if (chain[oldest].isComplete())
      ++oldest;
    else if (!startCluster() && !resumeClusters())
      return moved;
  }
  view = viewAfter(chain.size());
  gridsBeforeChain += chain.size();
  chain.clear();
  return true;
}

void Device::reportDeadlock() const { chain[oldest].resident.front()->reportDeadlock(); }

const PeerView &Device::viewAfter(uint32_t grids) {
  if (options.cardCount == 1)
    return view;
  while (views.size() <= grids) {
    const Grid &ended = chain[views.size() - 1];
    PeerView next = views.back();
    next.join(ended.acquiredFromPeers);
    next.join(PeerView::ofGrids(index, ended.serial + 1));
    views.push_back(next);
  }
  return views[grids];
}

bool Device::startCluster() {
  if (starting == chain.size())
    return false;
  Grid &grid = chain[starting];
  if (starting > 0 && grid.started == 0) {
    const Grid &previous = chain[starting - 1];
    if (startsEarly() ? previous.signalled < previous.blockCount : oldest < starting)
      return false;
    grid.horizonAtStart = previous.horizon(!previous.signalledBeforeWaiting);
  }
  uint64_t share = shareOfSm(grid.launch);
  if (occupied + share > options.smCount * wholeSm)
    return false;
  occupied += share;
  uint32_t size = grid.launch.clusterBlocks();
  uint64_t number =
      (grid.firstCluster + grid.started / size * grid.clusterStride) % (grid.blockCount / size);
  grid.started += size;
  if (grid.started == grid.blockCount)
    ++starting;
  advance(std::make_unique<Cluster>(grid, number));
  return true;
}

/// Gives each resident cluster a turn, oldest grid first, until one ends. Returns whether any
/// moved.
bool Device::resumeClusters() {
  bool moved = false;
  for (size_t index = oldest; index <= starting && index < chain.size(); ++index) {
    Grid &grid = chain[index];
    for (size_t turns = grid.resident.size(); turns > 0; --turns) {
      uint64_t events = grid.finished + grid.signalled;
      std::unique_ptr<Cluster> cluster = std::move(grid.resident.front());
      grid.resident.pop_front();
      moved |= advance(std::move(cluster));
      if (grid.finished + grid.signalled != events)
        return true;
    }
  }
  return moved;
}

bool Device::advance(std::unique_ptr<Cluster> cluster) {
  Grid &grid = cluster->grid;
  bool moved = cluster->run();
  if (!cluster->isComplete()) {
    grid.resident.push_back(std::move(cluster));
    return moved;
  }
  occupied -= shareOfSm(grid.launch);
  grid.finished += cluster->blocks.size();
  if (grid.isComplete())
    retire(grid);
  return true;
}

void Device::retire(Grid &grid) {
  // Completion vouches for the earlier grids only if this one waited for them.
  if (grid.id + 1 < chain.size()) {
    uint32_t horizon = grid.horizon(grid.anyWaited);
    chain[grid.id + 1].horizonAfterWait = horizon == grid.id ? grid.id + 1 : horizon;
  }
  if (!options.reports)
    return;
  grid.counts[Launches] = 1;
  grid.counts[Blocks] = grid.blockCount;
  KernelRow &row = machine.rows[grid.kernel.name];
  std::ranges::transform(row.counts, grid.counts, row.counts.begin(), std::plus{});
  row.residents = occupancy(grid.kernel, volume(grid.launch.block), grid.launch.dynamicSharedBytes);
  std::exchange(grid.reads, nullptr)->addTo(row);
  noteCluster(*grid.forms, grid.launch.cluster());
  grid.forms->addTo(row.forms);
}

} // namespace diecast::sim
