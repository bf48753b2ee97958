// How much memory a plan takes on each device. The compiler and the runtime both tell users of it.
#pragma once

#include "runtime/format/Manifest.h"
#include "runtime/format/Retention.h"

#include <map>
#include <span>

namespace diecast::format {

/// What an idle 80 GB H100 has free once a program has opened it: 78.66 GiB.
constexpr uint64_t h100MemoryBytes = uint64_t{80'548} << 20;

/// Bytes of device memory that generating takes apart from the caches.
uint64_t fixedBytes(const Plan &plan);

/// The bytes of one page in all the caches of each pool, by the pool's window.
std::map<int64_t, uint64_t> pageBytesOf(const Plan &plan);
/// Of one page in every pool.
uint64_t bytesPerPage(const Plan &plan);

/// Of the pool with this window.
Retention retentionOf(const Plan &plan, int64_t window);

/// The most that one sequence can take of all pools together.
uint64_t bytesPerSequence(const Manifest &manifest, const Plan &plan);

/// What the model and these pools take, once a GPU's driver has rounded each buffer up.
uint64_t allocatedBytes(const Manifest &manifest, const Plan &plan,
                        std::span<const PoolSize> pools);
/// The same with pools for this many whole sequences.
uint64_t allocatedBytes(const Manifest &manifest, const Plan &plan, int64_t sequences);

/// What the model and one whole sequence take.
uint64_t leastBytes(const Manifest &manifest, const Plan &plan);

/// The options that would bring `leastBytes` within `available`, as a remedy.
std::string adviseToFit(const Manifest &manifest, const Plan &plan, uint64_t available);

/// Says that the model does not fit and what would, or that its KV cache will hold less than a
/// whole batch. It is empty if all fits.
std::string describeShortfall(const Manifest &manifest, const Plan &plan, uint64_t available);

} // namespace diecast::format
