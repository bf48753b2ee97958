// The payload: the one block of data that the compiler links into an artifact. Like the plan, it is
// written and read by one build, so it has no version.
#pragma once

#include "runtime/format/Manifest.h"
#include "runtime/format/Plan.h"

#include <cstdint>
#include <span>
#include <vector>

namespace diecast::format {

constexpr const char *payloadSymbol = "diecastPayload";
/// Of the payload itself, and of the code and the tokenizer within it.
constexpr size_t payloadAlignment = 64;

struct Payload {
  Manifest manifest;
  Plan plan;
  std::span<const uint8_t> code;
  /// Empty for a model that works on ids alone.
  std::span<const uint8_t> tokenizer;
};

std::vector<uint8_t> encodePayload(Payload payload);

/// The code and the tokenizer of the result point into `bytes`.
Payload decodePayload(const uint8_t *bytes);

} // namespace diecast::format
