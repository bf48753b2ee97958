// The size of a tile changes no sum. The kind of kernel does, and so do split-K, the rounding of
// activations to e4m3, and the number of keys in an iteration of the softmax.

#include "passes/h100/schedule/SumOrder.h"

#include "dialects/plan/Ops.h"
#include "passes/h100/KernelChoice.h"
#include "passes/support/Tensors.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace diecast {

/// All that the order of an op's sums depends on: the kind of its schedule, and some of its fields.
/// Of a kind that is not known here, that is the whole schedule.
static Attribute describeSums(llm::KernelOpInterface op) {
  Builder b(op);
  auto kindWith = [&](ArrayRef<int64_t> fields) -> Attribute {
    return b.getArrayAttr({b.getStringAttr(op.getSchedule().getAbstractAttribute().getName()),
                           b.getDenseI64ArrayAttr(fields)});
  };
  return llvm::TypeSwitch<Attribute, Attribute>(op.getSchedule())
      .Case([&](tile::GemmScheduleAttr) { return kindWith({}); })
      .Case([&](tile::SwappedScheduleAttr s) {
        return kindWith({s.getSplits(), s.getSplits() > 1 ? s.getTileDepth() : 0,
                         roundsItsInput(cast<llm::FusedMatmulOp>(op.getOperation()))});
      })
      .Case([&](tile::AttentionScheduleAttr s) {
        return kindWith({s.getKeys(), s.getSplits(), s.getLeastIterations()});
      })
      .Default([](Attribute schedule) { return schedule; });
}

void numberSumOrders(ModuleOp module) {
  DenseMap<Attribute, int64_t> numbers;
  llvm::SmallDenseMap<int64_t, int64_t> byCapacity;
  for (bool scores : {false, true}) {
    for (auto function : module.getOps<func::FuncOp>()) {
      auto entry = function->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
      if (entry.getScores() != scores)
        continue;
      SmallVector<Attribute> sums;
      for (auto op : function.getOps<llm::KernelOpInterface>())
        if (op.getSchedule())
          sums.push_back(describeSums(op));
      int64_t own =
          numbers.try_emplace(Builder(module).getArrayAttr(sums), numbers.size()).first->second;
      int64_t number = entry.getDrafts() > 0
                           ? own
                           : byCapacity.try_emplace(entry.getTokens(), own).first->second;
      function->setAttr(plan::sumOrderKey, Builder(module).getI64IntegerAttr(number));
    }
  }
}

} // namespace diecast
