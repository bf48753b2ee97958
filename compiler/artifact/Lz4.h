// The LZ4 block format, in which NVIDIA's tools store the PTX of a fatbin.
#pragma once

#include <string>
#include <string_view>

namespace diecast {

std::string compressLz4(std::string_view bytes);

} // namespace diecast
