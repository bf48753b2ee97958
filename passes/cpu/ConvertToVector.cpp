// Picks the x86 kernels for each op.

#include "passes/Passes.h"
#include "passes/cpu/Kernels.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTOVECTOR
#include "passes/Passes.h.inc"

namespace {

/// Keys and values are laid out differently, so a cache can be only one of them.
LogicalResult checkCaches(llm::AttentionOp op) {
  for (OpOperand &operand : op->getOpOperands()) {
    auto hasOtherRole = [&](OpOperand &use) {
      return !isa<llm::AttentionOp>(use.getOwner()) ||
             use.getOperandNumber() != operand.getOperandNumber();
    };
    if (!isa_and_present<llm::CacheAttr>(llm::destinationOf(operand.get())) ||
        llvm::any_of(operand.get().getUses(), hasOtherRole))
      return op.emitError("keys and values must each be a cache of their own");
  }
  return success();
}

void launchObservation(llm::ObserveOp op, Buffers &buffers, EntryWriter &entry) {
  KernelCall call = TaskBuilder(op, buffers, "observe").finishTasks(1);
  for (Value tensor : op.getOperands())
    call.arguments.push_back(buffers.of(tensor));
  entry.launch(std::move(call)).setInputOfAttr(op.getMatrices());
}

LogicalResult launchKernels(llm::KernelOpInterface kernel, Buffers &buffers, EntryWriter &entry) {
  Operation *op = kernel;
  auto schedule = dyn_cast_if_present<plan::TasksAttr>(kernel.getSchedule());
  if (auto commit = dyn_cast<llm::CommitOp>(op)) {
    launchCommit(commit, buffers, entry);
  } else if (auto observe = dyn_cast<llm::ObserveOp>(op)) {
    launchObservation(observe, buffers, entry);
  } else if (auto route = dyn_cast<llm::RouteOp>(op)) {
    launchRoute(route, buffers, entry);
  } else if (auto rule = dyn_cast<llm::DeltaRuleOp>(op)) {
    launchDeltaRule(rule, buffers, entry);
  } else if (auto map = dyn_cast<llm::MapOp>(op); map && map.getType().getRank() >= 2) {
    launchRows(map, buffers, entry);
  } else if (auto matmul = dyn_cast<llm::FusedMatmulOp>(op); matmul && schedule) {
    launchMatmul(matmul, schedule, buffers, entry);
  } else if (auto attention = dyn_cast<llm::AttentionOp>(op); attention && schedule) {
    if (failed(checkCaches(attention)))
      return failure();
    launchAttention(attention, schedule, buffers, entry);
  } else {
    return op->emitError() << op->getName() << " has no schedule that makes it a kernel";
  }
  return success();
}

struct ConvertToVectorPass : impl::ConvertToVectorBase<ConvertToVectorPass> {
  using ConvertToVectorBase::ConvertToVectorBase;

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<plan::PlanDialect, LLVM::LLVMDialect, vector::VectorDialect>();
  }

  void runOnOperation() override {
    auto convert = [&](func::FuncOp function, EntryWriter &entry) {
      PanelBuffers buffers(function, entry.op(), context);
      for (auto op : function.getOps<llm::KernelOpInterface>())
        if (failed(launchKernels(op, buffers, entry)))
          return failure();
      return success();
    };
    if (failed(convertEntries(getOperation(), convert)))
      signalPassFailure();
  }
};

} // namespace
} // namespace diecast
