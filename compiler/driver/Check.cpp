// Takes a model through the same import and passes as a compilation, and then adds up its plan.
#include "compiler/driver/Check.h"

#include "compiler/driver/Frontend.h"
#include "compiler/support/Faults.h"
#include "runtime/format/Footprint.h"
#include "runtime/support/Text.h"

namespace diecast {
namespace {

/// What is not at hand is no fault, since a user may check before fetching anything.
llvm::Error inspectWeights(ModelReader &reader) {
  const ModelSource &source = reader.source;
  llvm::Error unopened = reader.openCheckpoint();
  if (reader.checkpoint)
    reader.checkpoint->keepToHeaders();
  if (!unopened || !(source.snapshot || Checkpoint::isAbsentFrom(source.folder)))
    return unopened;
  llvm::consumeError(std::move(unopened));
  DIECAST_CHECK(refuseForeignFormat(source.folder));
  if (source.snapshot)
    DIECAST_CHECK(hub::confirmWeights(*source.snapshot));
  printNote("the weights are not on this machine, so their names and shapes are not checked");
  return llvm::Error::success();
}

llvm::Error findFaults(Frontend &frontend, const CompileOptions &options, const Target &target) {
  Faults faults;
  bool isDescribed = faults.passes(frontend.readSettings());
  faults.passes(frontend.readTokenizer());
  if (!options.randomWeightsSeed)
    faults.passes(inspectWeights(*frontend.reader));
  if (!options.randomWeightsSeed && frontend.drafter)
    faults.passes(inspectWeights(*frontend.drafter->reader));
  if (isDescribed && faults.passes(frontend.importModel()))
    faults.passes(target.lower(*frontend.model.module, frontend.backendOptions()));
  return faults.take();
}

std::string describeMemory(const format::Plan &plan, const format::Manifest &manifest,
                           const Target &target) {
  uint64_t weights = 0;
  for (const format::Buffer &buffer : plan.buffers)
    if (buffer.kind == format::BufferKind::Weight)
      weights += buffer.bytes;
  uint64_t workSpace = format::fixedBytes(plan) - weights;
  uint64_t cache = format::bytesPerSequence(manifest, plan) * manifest.batch;
  uint64_t total = format::allocatedBytes(manifest, plan, manifest.batch);

  std::string text;
  auto addRow = [&](llvm::StringRef name, uint64_t bytes, const std::string &remark = "") {
    text += llvm::formatv("  {0,-10} {1,11}{2}\n", name, describeBytes(bytes), remark);
  };
  addRow("weights", weights);
  addRow("KV cache", cache,
         llvm::formatv("  for {0} sequence{1} of {2} positions", manifest.batch,
                       manifest.batch == 1 ? "" : "s", manifest.context));
  addRow("work space", workSpace);
  if (!manifest.cpu)
    addRow("rounding", total - weights - cache - workSpace,
           "  as the driver allocates each buffer");
  addRow("total", total);
  if (std::optional<uint64_t> room = target.deviceMemory())
    if (std::string shortfall = describeShortfall(manifest, plan, *room); !shortfall.empty())
      text += llvm::formatv("On an 80 GB {0}, {1}.\n", target.title(), shortfall);
  return text;
}

} // namespace

llvm::Expected<std::string> check(const CompileOptions &options) {
  Choices choices;
  DIECAST_CHECK(readChoices(options).moveInto(choices));
  const Target &target = *choices.target;
  ModelSource source;
  DIECAST_CHECK(locateModel(options.model, options.revision).moveInto(source));
  Frontend frontend(options, choices, source);
  if (llvm::Error faults = findFaults(frontend, options, target)) {
    std::string list;
    llvm::handleAllErrors(std::move(faults), [&](const llvm::ErrorInfoBase &fault) {
      list += "\n  " + fault.message();
    });
    return makeError("{0} does not compile:{1}", source.name, list);
  }
  frontend.noteChoices();
  mlir::ModuleOp lowered = *frontend.model.module;
  frontend.countWeightBytes(exportWeights(lowered));
  return llvm::formatv(
      "{0} compiles for the {1}, and needs this much {2}memory{3}:\n{4}", source.name,
      target.title(), target.deviceMemory() ? "device " : "",
      options.gpus > 1 ? concat(" on each of ", options.gpus, " GPUs") : "",
      describeMemory(exportPlan(lowered, options.gpus), frontend.manifest, target));
}

} // namespace diecast
