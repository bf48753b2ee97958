// Gives each token a slot of its own, for the lookup that runtime/tokenizer/Format.h describes.
#pragma once

#include "llvm/ADT/ArrayRef.h"

#include <optional>
#include <string_view>
#include <vector>

namespace diecast::tokenizer {

struct HashedToken {
  std::string_view text;
  uint32_t id;
};

struct PerfectHash {
  uint32_t seed = 0;
  std::vector<uint32_t> pilots;
  std::vector<uint32_t> slots;
};

/// The texts must differ. Spare slots hold `absentId`. Fails only for texts made to collide.
std::optional<PerfectHash> findPerfectHash(llvm::ArrayRef<HashedToken> tokens, uint32_t absentId);

} // namespace diecast::tokenizer
