// Several GPUs as one device. Each has every buffer and runs every launch, and they hold the same
// sampler state and draw the same tokens. So the engine deals with the first, and the others
// follow.
#include "runtime/device/CudaDevice.h"

#include "runtime/device/CudaCard.h"
#include "runtime/device/Nccl.h"
#include "runtime/format/DeviceState.h"
#include "runtime/support/Text.h"

#include <map>

namespace diecast::runtime {
namespace {

/// A kernel gives up sooner, and says which GPU waited. NCCL's kernels never do.
constexpr std::chrono::seconds longestWait(2 * format::handshakeLimitSeconds);

class CudaGroup final : public Device {
public:
  CudaGroup() = default;
  CudaGroup(const CudaGroup &) = delete;
  CudaGroup &operator=(const CudaGroup &) = delete;
  ~CudaGroup() override;

  Status open(const CudaDriver &driver, const void *fatbin, const CudaOptions &options);

  std::string name() const override {
    return concat("each of ", cards.size(), " ", cards[0]->name());
  }
  Result<uint64_t> freeMemory() override;
  Result<DeviceAddress> allocate(uint64_t bytes) override;
  Result<SharedMemory> allocateShared(uint64_t bytes) override;
  Status upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) override;
  Status uploadToRank(uint32_t rank, DeviceAddress target, uint64_t bytes,
                      const UploadSource &source) override;
  Status download(DeviceAddress source, std::span<uint8_t> target) override;
  Result<Program> prepare(const format::Plan &plan, const format::Entry &entry,
                          std::span<const Placement> placements) override;
  Status launch(Program program, Phase phase) override;
  Result<Marker> mark() override;
  Status wait(Marker marker) override;

private:
  struct BoundTransfer {
    std::vector<Nccl::Part> ranks;
    uint64_t slotBytes;
    bool isAllToAll;
  };
  /// Some transfers, and then a graph on each GPU of the launches up to the next transfer.
  struct Stretch {
    std::vector<BoundTransfer> transfers;
    std::vector<Program> graphs;
  };

  /// Runs `body` for each rank in turn, in its context.
  Status onEach(const std::function<Status(CudaCard &, uint32_t rank)> &body);
  Status finish();
  Status connect(const CudaOptions &options);
  Status warmUp();
  Status queue(const BoundTransfer &transfer);
  /// Where a rank has what the first has at `address`.
  DeviceAddress addressOn(uint32_t rank, DeviceAddress address) const;
  bool needs(const format::Transfer &transfer) const { return !transfer.isPushed || !pushes; }
  Result<Stretch> prepareStretch(const format::Plan &plan, std::span<const format::Launch> launches,
                                 std::span<const Placement> placements);
  /// Makes the offsets of slots those of one rank.
  void bindSlots(format::Entry &entry, uint32_t rank, std::span<const Placement> placements) const;

  std::vector<std::unique_ptr<CudaCard>> cards;
  std::unique_ptr<Nccl> nccl;
  std::chrono::seconds patience = longestWait;
  bool pushes = false;
  bool hasLaunched = false;
  bool hasFailed = false;
  /// Each allocation's address on all ranks, by that on the first.
  std::map<DeviceAddress, std::vector<DeviceAddress>> allocations;
  std::vector<std::vector<Stretch>> programs;
};

/// No GPU frees its memory while another may store into it.
CudaGroup::~CudaGroup() {
  if (nccl && (hasFailed || !finish())) {
    nccl->abandon();
    for (const auto &card : cards)
      std::ignore = card->activate() && card->finish();
  }
}

Status CudaGroup::open(const CudaDriver &driver, const void *fatbin, const CudaOptions &options) {
  int count = 0;
  DIECAST_TRY(driver.check(driver.cuDeviceGetCount(&count), "count the GPUs"));
  if (std::ssize(options.ordinals) > count)
    return fail("this program needs ", options.ordinals.size(), " GPUs, and the driver sees ",
                count, "; check CUDA_VISIBLE_DEVICES, or compile it with fewer --gpus");
  // One thread launches for all GPUs, and the first launch cannot end before the last has begun.
  if (environmentValue("CUDA_LAUNCH_BLOCKING") == "1")
    return fail("several GPUs would wait for each other forever with CUDA_LAUNCH_BLOCKING=1; "
                "unset it");
  for (int ordinal : options.ordinals)
    DIECAST_TRY(cards.emplace_back(std::make_unique<CudaCard>(driver, options, ordinal))->select());
  for (const auto &card : cards) {
    DIECAST_TRY(card->start(fatbin));
    card->keepWaiting = [this](std::chrono::steady_clock::duration waited) -> Status {
      if (waited > patience) {
        // The waits of the shutdown need not be as long again.
        patience = std::chrono::seconds(1);
        return fail("the GPUs have not finished a step in ", longestWait.count(),
                    " s; check nvidia-smi, and run with NCCL_DEBUG=WARN to see why");
      }
      // The GPU that is awaited may itself be waiting for one that has failed.
      if (waited > std::chrono::seconds(1))
        for (const auto &other : cards)
          DIECAST_TRY(other->checkForFault());
      return nccl->checkProgress();
    };
  }
  return connect(options);
}

Status CudaGroup::connect(const CudaOptions &options) {
  auto withEachPeer = [&](auto body) {
    return onEach([&](CudaCard &card, uint32_t) -> Status {
      for (const auto &peer : cards)
        if (peer.get() != &card)
          DIECAST_TRY(body(card, *peer));
      return ok();
    });
  };
  pushes = options.pushes;
  DIECAST_TRY(withEachPeer([&](CudaCard &card, CudaCard &peer) {
    Result<bool> can = card.canReach(peer);
    pushes &= can && *can;
    return can;
  }));
  if (pushes)
    DIECAST_TRY(withEachPeer([](CudaCard &card, CudaCard &peer) { return card.reach(peer); }));
  auto joined = Nccl::open(options.ordinals);
  DIECAST_TRY(joined);
  nccl = std::move(*joined);
  return warmUp();
}

/// NCCL takes its buffers at the first transfer of each kind. That must come before the KV cache
/// takes the free memory.
Status CudaGroup::warmUp() {
  constexpr uint64_t slotBytes = 64 << 10;
  uint64_t half = cards.size() * slotBytes;
  auto buffer = allocate(2 * half);
  DIECAST_TRY(buffer);
  std::vector<Nccl::Part> ranks;
  ranks.reserve(cards.size());
  for (uint32_t rank = 0; rank < cards.size(); ++rank)
    ranks.push_back(
        {addressOn(rank, *buffer), addressOn(rank, *buffer) + half, cards[rank]->queue()});
  for (bool isAllToAll : {false, true})
    DIECAST_TRY(queue({ranks, slotBytes, isAllToAll}));
  return finish();
}

Status CudaGroup::queue(const BoundTransfer &transfer) {
  Status queued = nccl->queue(transfer.ranks, transfer.slotBytes, transfer.isAllToAll);
  hasFailed |= !queued;
  return queued;
}

Status CudaGroup::onEach(const std::function<Status(CudaCard &, uint32_t)> &body) {
  for (uint32_t rank = 0; rank < cards.size(); ++rank) {
    Status status = cards[rank]->activate();
    if (status)
      status = body(*cards[rank], rank);
    hasFailed |= !status;
    DIECAST_TRY(status);
  }
  return ok();
}

Status CudaGroup::finish() {
  return onEach([](CudaCard &card, uint32_t) { return card.finish(); });
}

DeviceAddress CudaGroup::addressOn(uint32_t rank, DeviceAddress address) const {
  const auto &[start, starts] = *std::prev(allocations.upper_bound(address));
  return starts[rank] + (address - start);
}

Result<uint64_t> CudaGroup::freeMemory() {
  uint64_t least = UINT64_MAX;
  DIECAST_TRY(onEach([&](CudaCard &card, uint32_t) -> Status {
    auto free = card.freeMemory();
    DIECAST_TRY(free);
    least = std::min(least, *free);
    return ok();
  }));
  return least;
}

Result<DeviceAddress> CudaGroup::allocate(uint64_t bytes) {
  std::vector<DeviceAddress> starts;
  DIECAST_TRY(onEach([&](CudaCard &card, uint32_t) -> Status {
    auto address = card.allocate(bytes);
    DIECAST_TRY(address);
    starts.push_back(*address);
    return ok();
  }));
  allocations[starts[0]] = starts;
  return starts[0];
}

Result<SharedMemory> CudaGroup::allocateShared(uint64_t bytes) {
  SharedMemory first;
  std::vector<DeviceAddress> starts;
  DIECAST_TRY(onEach([&](CudaCard &card, uint32_t rank) -> Status {
    auto shared = card.allocateShared(bytes);
    DIECAST_TRY(shared);
    first = rank == 0 ? *shared : first;
    starts.push_back(shared->address);
    return ok();
  }));
  allocations[first.address] = starts;
  return first;
}

Status CudaGroup::upload(DeviceAddress target, uint64_t bytes, const UploadSource &source) {
  return onEach([&](CudaCard &card, uint32_t rank) {
    return card.upload(addressOn(rank, target), bytes, source);
  });
}

Status CudaGroup::uploadToRank(uint32_t rank, DeviceAddress target, uint64_t bytes,
                               const UploadSource &source) {
  DIECAST_TRY(cards[rank]->activate());
  return cards[rank]->upload(addressOn(rank, target), bytes, source);
}

Status CudaGroup::download(DeviceAddress source, std::span<uint8_t> target) {
  DIECAST_TRY(finish());
  DIECAST_TRY(cards[0]->activate());
  return cards[0]->download(source, target);
}

void CudaGroup::bindSlots(format::Entry &entry, uint32_t rank,
                          std::span<const Placement> placements) const {
  for (format::Launch &launch : entry.launches)
    for (format::Argument &argument : launch.arguments) {
      if (!argument.slot)
        continue;
      auto [peer, bytes, standIn] = *argument.slot;
      DeviceAddress first = placements[argument.buffer].address;
      argument.offset += pushes ? addressOn(peer, first) - addressOn(rank, first) + rank * bytes
                                : standIn + peer * bytes;
    }
}

Result<CudaGroup::Stretch> CudaGroup::prepareStretch(const format::Plan &plan,
                                                     std::span<const format::Launch> launches,
                                                     std::span<const Placement> placements) {
  Stretch stretch;
  for (const format::Transfer &transfer : launches[0].transfers) {
    if (!needs(transfer))
      continue;
    stretch.transfers.push_back({{}, transfer.slotBytes, transfer.isAllToAll});
    for (uint32_t rank = 0; rank < cards.size(); ++rank) {
      auto at = [&](const format::Argument &place) {
        return addressOn(rank, placements[place.buffer].address) + place.offset;
      };
      stretch.transfers.back().ranks.push_back(
          {at(transfer.source), at(transfer.target), cards[rank]->queue()});
    }
  }
  DIECAST_TRY(onEach([&](CudaCard &card, uint32_t rank) -> Status {
    format::Entry own{.launches = {launches.begin(), launches.end()}};
    bindSlots(own, rank, placements);
    std::vector<Placement> ownPlacements(placements.size());
    for (const format::Launch &launch : launches)
      for (const format::Argument &argument : launch.arguments) {
        auto [address, pages] = placements[argument.buffer];
        ownPlacements[argument.buffer] = {addressOn(rank, address), pages};
      }
    auto graph = card.prepare(plan, own, ownPlacements);
    DIECAST_TRY(graph);
    stretch.graphs.push_back(*graph);
    return ok();
  }));
  return stretch;
}

Result<Device::Program> CudaGroup::prepare(const format::Plan &plan, const format::Entry &entry,
                                           std::span<const Placement> placements) {
  auto followsTransfer = [&](const format::Launch &launch) {
    return std::ranges::any_of(launch.transfers, [&](const auto &each) { return needs(each); });
  };
  std::vector<Stretch> stretches;
  for (auto first = entry.launches.begin(); first != entry.launches.end();) {
    auto last = std::find_if(first + 1, entry.launches.end(), followsTransfer);
    auto stretch = prepareStretch(plan, {first, last}, placements);
    DIECAST_TRY(stretch);
    stretches.push_back(std::move(*stretch));
    first = last;
  }
  programs.push_back(std::move(stretches));
  return static_cast<Program>(programs.size() - 1);
}

Status CudaGroup::launch(Program program, Phase phase) {
  // A GPU's flags must have been zeroed before another writes them.
  if (!std::exchange(hasLaunched, true))
    DIECAST_TRY(finish());
  for (const Stretch &stretch : programs[static_cast<size_t>(program)]) {
    for (const BoundTransfer &transfer : stretch.transfers)
      DIECAST_TRY(queue(transfer));
    DIECAST_TRY(onEach(
        [&](CudaCard &card, uint32_t rank) { return card.launch(stretch.graphs[rank], phase); }));
  }
  return ok();
}

/// All cards count their markers alike.
Result<Device::Marker> CudaGroup::mark() {
  Marker marker = {};
  DIECAST_TRY(onEach([&](CudaCard &card, uint32_t) -> Status {
    auto own = card.mark();
    DIECAST_TRY(own);
    marker = *own;
    return ok();
  }));
  return marker;
}

Status CudaGroup::wait(Marker marker) {
  return onEach([&](CudaCard &card, uint32_t) { return card.wait(marker); });
}

} // namespace

Result<std::unique_ptr<Device>> openCudaDevice(const void *fatbin, const CudaOptions &options) {
  auto driver = CudaDriver::load();
  DIECAST_TRY(driver);
  if (options.ordinals.size() > 1) {
    auto group = std::make_unique<CudaGroup>();
    DIECAST_TRY(group->open(*driver, fatbin, options));
    return std::unique_ptr<Device>(std::move(group));
  }
  auto card = std::make_unique<CudaCard>(*driver, options, options.ordinals[0]);
  DIECAST_TRY(card->select());
  DIECAST_TRY(card->start(fatbin));
  return std::unique_ptr<Device>(std::move(card));
}

} // namespace diecast::runtime
