// A device that plays the kernels' side of the plan's contract with a toy model, on the host.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/format/DeviceState.h"
#include "runtime/format/Manifest.h"

#include <deque>
#include <vector>

namespace diecast::test {

constexpr int32_t toyVocabulary = 1000;
constexpr int32_t toyContext = 300;
constexpr int32_t toySlots = 4;

format::Manifest toyManifest();
/// It has steps of 1, 4, 16, 64 and 128 tokens, and room for `toySlots`. With a window they end
/// at 16.
format::Plan toyPlan(int32_t window = 0);

/// The toy model's next token, which depends on every id before it and on their order.
int32_t toyNext(std::span<const int32_t> history, int32_t window = toyContext);

/// Queued work runs only when the host waits for it, and fresh memory holds rubbish.
class FakeDevice final : public runtime::Device {
public:
  uint64_t capacity = uint64_t{1} << 30;
  /// The logits that follow this many ids are NaN.
  int32_t nanAfter = -1;
  int32_t window = toyContext;

  struct Step {
    runtime::Phase phase;
    uint32_t capacity;
    int32_t tokens;
    int32_t outputs;
    /// Of the first sequence.
    format::SequenceState state;
  };
  std::vector<Step> steps;
  std::vector<std::vector<uint8_t>> allocations;
  int uploads = 0;
  int programsPrepared = 0;
  /// Waits with no launch queued behind what they wait for.
  int drains = 0;

  std::string name() const override { return "fake"; }
  Result<uint64_t> freeMemory() override { return capacity; }
  Result<runtime::DeviceAddress> allocate(uint64_t bytes) override;
  Result<runtime::SharedMemory> allocateShared(uint64_t bytes) override;
  Status upload(runtime::DeviceAddress target, uint64_t bytes,
                const runtime::UploadSource &source) override;
  Status download(runtime::DeviceAddress source, std::span<uint8_t> target) override;
  Result<Program> prepare(const format::Plan &plan, const format::Entry &entry,
                          std::span<const runtime::Placement> placements) override;
  Status launch(Program program, runtime::Phase phase) override;
  Result<Marker> mark() override { return static_cast<Marker>(done + queue.size()); }
  Status wait(Marker marker) override;

private:
  struct Prepared {
    format::Entry entry;
    std::vector<runtime::Placement> placements;
  };
  void execute(const Prepared &program, runtime::Phase phase);

  std::vector<Prepared> programs;
  std::deque<std::function<void()>> queue;
  uint64_t done = 0;
};

} // namespace diecast::test
