// Replaces each entry function by a plan entry that launches kernels.

#include "passes/kernel/Entries.h"

using namespace mlir;

namespace diecast {

class KernelLibrary {
public:
  explicit KernelLibrary(ModuleOp module) : module(module), place(module.getBody()->begin()) {}

  /// The name of the module's kernel that equals this one.
  StringRef intern(OwningOpRef<Operation *> kernel) {
    std::string stem = SymbolTable::getSymbolName(*kernel).str();
    SmallVector<Operation *> &namesakes = byStem[stem];
    for (Operation *known : namesakes) {
      SymbolTable::setSymbolName(*kernel, SymbolTable::getSymbolName(known));
      if (OperationEquivalence::isEquivalentTo(known, *kernel,
                                               OperationEquivalence::IgnoreLocations))
        return SymbolTable::getSymbolName(known);
    }
    SymbolTable::setSymbolName(*kernel, stem + "_" + std::to_string(namesakes.size()));
    namesakes.push_back(kernel.release());
    module.getBody()->getOperations().insert(place, namesakes.back());
    return SymbolTable::getSymbolName(namesakes.back());
  }

private:
  ModuleOp module;
  Block::iterator place;
  llvm::StringMap<SmallVector<Operation *>> byStem;
};

/// Anything but a kernel must be the work of another kernel, or a name for memory.
static LogicalResult checkOnlyKernelsCompute(func::FuncOp function) {
  for (Operation &op : function.front().without_terminator())
    if (!isa<llm::KernelOpInterface, llm::SideOutputsOp, llm::WeightOp, llm::ReshapeOp,
             arith::ConstantOp>(op))
      return op.emitError() << op.getName() << " has no schedule that makes it a kernel";
  return success();
}

plan::LaunchOp EntryWriter::launch(KernelCall call, plan::WorkAttr cost) {
  Location loc = call.kernel.get()->getLoc();
  return OpBuilder::atBlockEnd(&entry.getBody().front())
      .create<plan::LaunchOp>(loc, library.intern(std::move(call.kernel)), call.grid,
                              call.arguments, cost, ArrayAttr());
}

LogicalResult convertEntries(ModuleOp module,
                             function_ref<LogicalResult(func::FuncOp, EntryWriter &)> convert) {
  SmallVector<func::FuncOp> functions(module.getOps<func::FuncOp>());
  KernelLibrary library(module);
  for (func::FuncOp function : functions) {
    auto step = function->getAttrOfType<llm::EntryAttr>(llm::EntryAttr::key);
    if (!step)
      return function.emitError("is no entry point; run llm-specialize first");
    auto entry = OpBuilder::atBlockEnd(module.getBody())
                     .create<plan::EntryOp>(function.getLoc(), function.getName(), step);
    if (auto order = function->getAttrOfType<IntegerAttr>(plan::sumOrderKey))
      entry.setSumOrderAttr(order);
    entry.getBody().emplaceBlock();
    EntryWriter writer(entry, library);
    if (failed(checkOnlyKernelsCompute(function)) || failed(convert(function, writer)))
      return failure();
  }
  for (func::FuncOp function : functions)
    function.erase();
  return success();
}

} // namespace diecast
