// The forms of Hopper's own instructions that a launch used: their opcodes, and the modes that only
// show at run time, in descriptors and tensor maps. The tests compare them between compilers.
#pragma once

#include "tools/sim/Fault.h"
#include "tools/sim/machine/Kernel.h"

#include <set>

namespace diecast::sim {

class Forms {
public:
  explicit Forms(const Kernel &kernel) : kernel(kernel), ran(kernel.code.size()) {}

  void noteRun(uint32_t pc) { ran[pc] = true; }

  /// Notes the mode that `concat(parts...)` spells. The parts are literals and numbers, so a mode
  /// that was seen before costs no string.
  template <typename... Parts>
  void note(const Parts &...parts) {
    uint64_t key = 0;
    ((key = (key + identify(parts)) * 0x9E3779B97F4A7C15, key ^= key >> 29), ...);
    if (keys.insert(key).second)
      modes.push_back(concat(parts...));
  }

  void addTo(std::set<std::string> &forms) const;

private:
  static uint64_t identify(const char *literal) { return reinterpret_cast<uint64_t>(literal); }
  static uint64_t identify(uint64_t number) { return number; }

  const Kernel &kernel;
  std::vector<uint8_t> ran;
  std::set<uint64_t> keys;
  std::vector<std::string> modes;
};

} // namespace diecast::sim
