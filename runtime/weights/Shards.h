// Cuts one GPU's piece out of a tensor as it is stored, so that a weights file serves any number.
#pragma once

#include "runtime/weights/WeightSource.h"

namespace diecast::runtime {

/// As `WeightSource::read`, for what the GPU of this rank holds of any weight.
Status readShard(const WeightSource &source, const format::Buffer &weight, uint32_t rank,
                 uint64_t offset, std::span<uint8_t> part);

} // namespace diecast::runtime
