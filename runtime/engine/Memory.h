// How much device memory a plan takes, and how large the pools of KV pages are made.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/engine/Retention.h"
#include "runtime/format/Manifest.h"

namespace diecast::runtime {

/// What an 80 GB H100 has for a model, beside the driver's own share.
constexpr uint64_t h100MemoryBytes = uint64_t{79} << 30;

/// Bytes of device memory that generating takes apart from the caches.
uint64_t fixedBytes(const format::Plan &plan);

/// Of the pool with this window.
Retention retentionOf(const format::Plan &plan, int64_t window);

/// The most that one sequence can take of all pools together.
uint64_t bytesPerSequence(const format::Manifest &manifest, const format::Plan &plan);

/// What the model and one whole sequence take.
uint64_t leastBytes(const format::Manifest &manifest, const format::Plan &plan);

/// The options that would bring `leastBytes` within `available`, as a remedy.
std::string adviseToFit(const format::Manifest &manifest, const format::Plan &plan,
                        uint64_t available);

/// Pools that take `kvMemory`, or else as much as fits and `sequences` can use. Fails unless they
/// hold one whole sequence and fit beside the model.
Result<std::vector<PoolSize>> choosePools(const format::Manifest &manifest,
                                          const format::Plan &plan, Device &device,
                                          std::optional<uint64_t> kvMemory, uint64_t sequences);

} // namespace diecast::runtime
