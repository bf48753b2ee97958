// Opens what cuModuleLoadData is given: PTX text, or a fatbin that holds PTX and perhaps a cubin.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace diecast::sim {

struct Image {
  std::string ptx;
  /// By kernel name, if there is a cubin.
  std::map<std::string, uint32_t, std::less<>> registerCounts;
};

/// Throws a Fault if there is no PTX that can be read.
Image readImage(const void *data);

} // namespace diecast::sim
