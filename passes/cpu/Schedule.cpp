// Records the instruction set, and attaches a schedule to each matmul and attention.

#include "passes/Passes.h"
#include "passes/cpu/Schedules.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_SCHEDULECPU
#include "passes/Passes.h.inc"

namespace {

/// The bf16 dot product rounds a matmul's input. In a mixture, that changes some tokens' experts,
/// which moves their logits past the accuracy rule. Quantized experts round their input anyway.
bool hasUnquantizedExperts(ModuleOp module) {
  return module
      .walk([](llm::FusedMatmulOp matmul) {
        return matmul.getGroups() && !panelLayoutOf(matmul.getPartOps().front()).isQuantized()
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

struct ScheduleCpuPass : impl::ScheduleCpuBase<ScheduleCpuPass> {
  using ScheduleCpuBase::ScheduleCpuBase;

  /// `chosen` holds schedules that the module was given, and gains the others.
  Attribute choose(llm::FusedMatmulOp matmul, format::CpuFeatures features, NamedAttrList &chosen) {
    std::string key = tuningKey(matmul);
    int64_t panels = 0;
    for (llm::PartOp part : matmul.getPartOps())
      panels += panelCount(part);
    Value result = matmul.getResult(0);
    format::PanelLayout layout = panelLayoutOf(matmul.getPartOps().front());
    SmallVector<plan::TasksAttr> candidates =
        matmul.getGroups()
            ? groupedCandidates(&getContext(), groupRowCapacity(matmul),
                                llm::routesPerToken(result), panels, layout, features)
            : matmulCandidates(&getContext(), tokenCapacity(result), hasTokenPerSequence(result),
                               panels, layout, features);
    plan::TasksAttr schedule =
        candidates[static_cast<size_t>(candidate) < candidates.size() ? candidate : 0];
    if (auto fields = dyn_cast_if_present<DictionaryAttr>(chosen.get(key)))
      if (Attribute given = schedule.withFields(fields))
        return given;
    chosen.set(key, schedule.getFields());
    return schedule;
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    format::CpuFeatures features{avx512, vnni, bf16 && !hasUnquantizedExperts(module)};
    setCpuFeatures(module, features);
    NamedAttrList chosen(module->getAttrOfType<DictionaryAttr>(plan::schedulesKey));
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!function->hasAttrOfType<llm::EntryAttr>(llm::EntryAttr::key)) {
        function.emitError("is no entry point; run llm-specialize first");
        return signalPassFailure();
      }
      for (auto matmul : function.getOps<llm::FusedMatmulOp>())
        llm::KernelOpInterface(matmul).setSchedule(choose(matmul, features, chosen));
      for (auto attention : function.getOps<llm::AttentionOp>())
        llm::KernelOpInterface(attention).setSchedule(scheduleAttentionTasks(
            &getContext(), tokenCapacity(attention), attention.getGroupSize(), features));
    }
    module->setAttr(plan::schedulesKey, chosen.getDictionary(&getContext()));
  }
};

} // namespace
} // namespace diecast
