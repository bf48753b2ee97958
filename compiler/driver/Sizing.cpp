// Plans the model for one sequence of its longest context, and holds that against the memory.
#include "compiler/driver/Sizing.h"

#include "compiler/driver/Frontend.h"
#include "compiler/support/Failure.h"
#include "runtime/cpu/Resources.h"
#include "runtime/format/Footprint.h"

#include "llvm/Support/SaveAndRestore.h"

#include <bit>

namespace diecast {

llvm::Error chooseSizes(CompileOptions &options, const ModelSource &source) {
  if (options.context && options.batch != 0)
    return llvm::Error::success();
  llvm::SaveAndRestore muted(notesAreMuted, true);
  CompileOptions alone = options;
  alone.batch = 1;
  Choices choices;
  DIECAST_CHECK(readChoices(alone).moveInto(choices));
  Frontend frontend(alone, choices, source);
  frontend.prefersWholeContext = true;
  DIECAST_CHECK(frontend.readSettings());
  format::Manifest &manifest = frontend.manifest;
  if (manifest.context <= Frontend::usualContext && options.batch != 0)
    return llvm::Error::success();

  DIECAST_CHECK(frontend.readTokenizer());
  if (!options.randomWeightsSeed)
    DIECAST_CHECK(frontend.reader->openCheckpoint());
  if (!options.randomWeightsSeed && frontend.drafter)
    DIECAST_CHECK(frontend.drafter->reader->openCheckpoint());
  DIECAST_CHECK(frontend.importModel());
  DIECAST_CHECK(choices.target->lower(*frontend.model.module, frontend.backendOptions()));
  format::Plan plan = exportPlan(*frontend.model.module, options.gpus);

  // The other half is for more sequences, or for other programs.
  uint64_t memory = choices.target->deviceMemory().value_or(runtime::availableMemory());
  uint64_t room = (memory - std::min(memory, fixedBytes(plan))) / 2;
  while (!options.context && manifest.context > Frontend::usualContext &&
         bytesPerSequence(manifest, plan) > room)
    manifest.context = std::bit_floor<uint64_t>(manifest.context - 1);
  options.context = manifest.context;
  if (options.batch != 0)
    return llvm::Error::success();

  // Few requests fill a long context.
  manifest.context = std::min<int64_t>(manifest.context, 1024);
  options.batch = choices.target->servingBatch();
  while (options.batch > 1 && options.batch * bytesPerSequence(manifest, plan) > 2 * room)
    options.batch /= 2;
  return llvm::Error::success();
}

} // namespace diecast
