// A range of mapped memory, unmapped with its owner.
#pragma once

#include "runtime/support/File.h"

namespace diecast {

constexpr uint64_t hugePageBytes = uint64_t{2} << 20;

class Mapping {
public:
  /// Zeros, of which a page costs memory only once it is touched.
  static Result<Mapping> anonymous(uint64_t bytes, bool hugePages);
  /// The first `bytes` of the file, read-only.
  static Result<Mapping> ofFile(const File &file, uint64_t bytes);

  Mapping(Mapping &&other) noexcept : range(std::exchange(other.range, {})) {}
  Mapping &operator=(Mapping &&other) = delete;
  ~Mapping();

  std::span<uint8_t> bytes() const { return range; }

private:
  explicit Mapping(std::span<uint8_t> range) : range(range) {}

  std::span<uint8_t> range;
};

} // namespace diecast
