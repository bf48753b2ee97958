// How much device memory a plan takes, and how large the pool of KV pages is made.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/engine/PagePool.h"
#include "runtime/format/Manifest.h"

namespace diecast::runtime {

/// What an 80 GB H100 has for a model, beside the driver's own share.
constexpr uint64_t h100MemoryBytes = uint64_t{79} << 30;

/// Bytes of one page in all the caches together.
uint64_t bytesPerPage(const format::Plan &plan);

/// Bytes of device memory that generating takes apart from the caches.
uint64_t fixedBytes(const format::Plan &plan);

Reach reachOf(const format::Manifest &manifest, const format::Plan &plan);

/// The most pages that one sequence can need.
uint64_t pagesPerSequence(const format::Manifest &manifest, const format::Plan &plan);

/// What the model and one whole sequence take.
uint64_t leastBytes(const format::Manifest &manifest, const format::Plan &plan);

/// The options that would bring `leastBytes` within `available`, as a remedy.
std::string adviseToFit(const format::Manifest &manifest, const format::Plan &plan,
                        uint64_t available);

/// The pages in `kvMemory`, or else as many as fit and `sequences` can use. Fails unless they hold
/// one whole sequence and fit beside the model.
Result<uint64_t> choosePageCount(const format::Manifest &manifest, const format::Plan &plan,
                                 Device &device, std::optional<uint64_t> kvMemory,
                                 uint64_t sequences);

} // namespace diecast::runtime
