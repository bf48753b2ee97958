// Picks the opcodes that count as forms.
#include "tools/sim/machine/Forms.h"

#include <algorithm>

namespace diecast::sim {

void Forms::addTo(std::set<std::string> &forms) const {
  static constexpr std::array<std::string_view, 9> marks{"wgmma",       "mbarrier",  "bulk",
                                                         "fence.proxy", "cluster",   "mapa",
                                                         "getctarank",  "tensormap", "matrix"};
  for (size_t pc = 0; pc < ran.size(); ++pc)
    if (std::string_view opcode = kernel.opcodes[pc];
        ran[pc] && std::ranges::any_of(marks, [&](std::string_view mark) {
          return opcode.find(mark) != std::string_view::npos;
        }))
      forms.emplace(opcode);
  forms.insert(modes.begin(), modes.end());
}

} // namespace diecast::sim
