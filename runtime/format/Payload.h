// The payload: the data that the compiler links into an artifact beside the code. Like the plan, it
// is written and read by one build, so it has no version.
#pragma once

#include "runtime/format/Manifest.h"
#include "runtime/format/Plan.h"

#include <cstdint>
#include <span>
#include <vector>

namespace diecast::format {

constexpr const char *payloadSymbol = "diecastPayload";
constexpr const char *fatbinSymbol = "diecastFatbin";
/// Where tools find those two in an artifact. NVIDIA's, such as cuobjdump, look for the second.
constexpr const char *payloadSection = ".diecast_payload";
constexpr const char *fatbinSection = ".nv_fatbin";
/// The compiler defines the first as one of the others, which selects the runtime's device.
constexpr const char *targetSymbol = "diecastTarget";
constexpr const char *gpuTargetSymbol = "diecastGpuTarget";
constexpr const char *cpuTargetSymbol = "diecastCpuTarget";
/// Of the payload itself, and of the tokenizer within it.
constexpr size_t payloadAlignment = 64;

struct Payload {
  Manifest manifest;
  Plan plan;
  /// Empty for a model that works on ids alone.
  std::span<const uint8_t> tokenizer;
  /// For chat::Chat::load. Empty for a model without one.
  std::span<const uint8_t> chatTemplate = {};
};

std::vector<uint8_t> encodePayload(Payload payload);

/// The spans of the result point into `bytes`.
Payload decodePayload(const uint8_t *bytes);

} // namespace diecast::format
