// The size of a tile changes no sum. The kind of kernel does, and so do split-K, the rounding of
// activations to e4m3, and the number of keys in a step of the softmax.

#include "passes/schedule/SumOrder.h"

#include "dialects/plan/Ops.h"
#include "passes/schedule/Fields.h"
#include "passes/schedule/Schedules.h"
#include "passes/support/Tensors.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace diecast {

/// All that the order of an op's sums depends on. Of a schedule that is not known here, that is
/// every field.
static std::string describeSums(Operation *op, Attribute schedule) {
  return llvm::TypeSwitch<Attribute, std::string>(schedule)
      .Case([](tile::GemmScheduleAttr) { return "gemm"; })
      .Case([&](tile::SwappedScheduleAttr s) {
        return llvm::formatv("swapped {0} {1} {2}", s.getSplits(),
                             s.getSplits() > 1 ? s.getStepDepth() : 0,
                             roundsItsInput(cast<llm::FusedMatmulOp>(op)));
      })
      .Case([](tile::AttentionScheduleAttr s) {
        return llvm::formatv("attention {0} {1} {2}", s.getKeys(), s.getSplits(),
                             s.getLeastSteps());
      })
      .Default(spell);
}

void numberSumOrders(ModuleOp module) {
  llvm::StringMap<int64_t> numbers;
  llvm::SmallDenseMap<int64_t, int64_t> byCapacity;
  for (bool scores : {false, true}) {
    for (auto function : module.getOps<func::FuncOp>()) {
      auto entry = function->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
      if (entry.getScores() != scores)
        continue;
      std::string sums;
      for (Operation &op : function.front())
        if (Attribute schedule = op.getAttr(scheduleKey))
          sums += describeSums(&op, schedule) + "\n";
      int64_t own = numbers.try_emplace(sums, numbers.size()).first->second;
      int64_t number = byCapacity.try_emplace(entry.getTokens(), own).first->second;
      function->setAttr(plan::sumOrderKey, Builder(module).getI64IntegerAttr(number));
    }
  }
}

} // namespace diecast
