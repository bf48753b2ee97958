// Replaces each entry function by a plan entry that launches kernels. Equal kernels are kept once,
// so what follows takes no longer for a deeper model.

#include "passes/Passes.h"
#include "passes/h100/kernels/Kernels.h"
#include "passes/schedule/Schedules.h"
#include "passes/support/Tensors.h"

using namespace mlir;

namespace diecast {
#define GEN_PASS_DEF_CONVERTTOTILE
#include "passes/Passes.h.inc"

namespace {

class KernelLibrary {
public:
  explicit KernelLibrary(ModuleOp module) : symbols(module), place(module.getBody()->begin()) {}

  tile::KernelOp intern(OwningOpRef<tile::KernelOp> kernel) {
    SmallVector<tile::KernelOp> &namesakes = byName[kernel->getSymName()];
    for (tile::KernelOp known : namesakes)
      if (known.getWarps() == kernel->getWarps() &&
          OperationEquivalence::isRegionEquivalentTo(&known.getBody(), &kernel->getBody(),
                                                     OperationEquivalence::IgnoreLocations))
        return known;
    kernel->setSymName((kernel->getSymName() + "_" + Twine(namesakes.size())).str());
    namesakes.push_back(kernel.release());
    symbols.insert(namesakes.back(), place);
    return namesakes.back();
  }

private:
  SymbolTable symbols;
  Block::iterator place;
  llvm::StringMap<SmallVector<tile::KernelOp>> byName;
};

bool isCache(Value tensor) {
  return isa_and_present<llm::CacheAttr>(llm::destinationOf(tensor)) &&
         !getElementTypeOrSelf(tensor).isF32();
}

FailureOr<KernelCall> emitKernel(Operation *op, Buffers &buffers) {
  if (auto commit = dyn_cast<llm::CommitOp>(op))
    return emitCommit(commit, buffers);
  Attribute schedule = op->getAttr(scheduleKey);
  auto rows = dyn_cast_if_present<tile::RowScheduleAttr>(schedule);
  if (auto map = dyn_cast<llm::MapOp>(op); map && rows)
    return emitRows(map, rows, buffers);

  auto matmul = dyn_cast<llm::FusedMatmulOp>(op);
  if (auto gemv = dyn_cast_if_present<tile::GemvScheduleAttr>(schedule); matmul && gemv)
    return emitGemv(matmul, gemv, buffers);
  if (auto gemm = dyn_cast_if_present<tile::GemmScheduleAttr>(schedule); matmul && gemm) {
    Value input = plainRead(matmul.getInput());
    if (!input || getElementTypeOrSelf(input).isF32())
      return op->emitError("the input of a GEMM must be a 16-bit tensor in memory");
    return emitGemm(matmul, gemm, buffers);
  }

  auto tiles = dyn_cast_if_present<tile::AttentionScheduleAttr>(schedule);
  if (auto attention = dyn_cast<llm::AttentionOp>(op); attention && tiles) {
    if (!llvm::all_of(attention.getOperands(), isCache))
      return op->emitError("keys and values must be 16-bit caches");
    return emitAttention(attention, tiles, buffers);
  }
  return op->emitError() << op->getName() << " has no schedule that makes it a kernel";
}

struct ConvertToTilePass : impl::ConvertToTileBase<ConvertToTilePass> {
  using ConvertToTileBase::ConvertToTileBase;

  LogicalResult convert(func::FuncOp function, KernelLibrary &library) {
    auto step = function->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
    if (!step)
      return function.emitError("is no entry point; run llm-specialize first");
    auto entry =
        OpBuilder(function).create<plan::EntryOp>(function.getLoc(), function.getName(), step);
    entry.getBody().emplaceBlock();
    Buffers buffers(function, entry, context);
    for (Operation &op : function.front()) {
      if (isa<llm::WeightOp, llm::ReshapeOp, arith::ConstantOp, func::ReturnOp>(op))
        continue;
      FailureOr<KernelCall> call = emitKernel(&op, buffers);
      if (failed(call))
        return failure();
      buffers.launch(library.intern(std::move(call->kernel)), call->grid, call->arguments);
    }
    return success();
  }

  void runOnOperation() override {
    KernelLibrary library(getOperation());
    SmallVector<func::FuncOp> functions(getOperation().getOps<func::FuncOp>());
    for (func::FuncOp function : functions)
      if (failed(convert(function, library)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      function.erase();
  }
};

} // namespace
} // namespace diecast
