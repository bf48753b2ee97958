// A scale only chooses how a cache is rounded, and the kernels test it on each row. So a tensor
// that is not one scale, or one for each head, is left unused like any other scale of activations.
#include "compiler/import/CacheScales.h"

#include "compiler/import/TensorReader.h"
#include "compiler/support/Failure.h"
#include "dialects/llm/Ops.h"

namespace diecast {

/// `side` is "k" or "v". The names are those of llmcompressor, of ModelOpt, and of earlier versions
/// of llmcompressor and AutoFP8.
static const StoredTensor *findCacheScale(const Checkpoint &checkpoint,
                                          const std::string &attention, const std::string &side) {
  for (const std::string &name : {side + "_scale", side + "_proj." + side + "_scale",
                                  std::string("kv_scale"), side + "_proj.output_scale"})
    if (const StoredTensor *found = checkpoint.find(attention + "." + name))
      return found;
  return nullptr;
}

llvm::Error stateCacheScales(mlir::ModuleOp decoder, const DecoderConfig &config,
                             const Checkpoint *checkpoint) {
  mlir::Builder builder(decoder);
  llvm::SmallVector<mlir::Attribute> caches;
  bool hasAny = config.quantized.value().hasFp8Cache;
  for (int64_t layer = 0; layer < config.layerCount; ++layer)
    for (const char *side : {"k", "v"}) {
      std::string attention =
          config.storage.layers + "." + std::to_string(layer) + "." + config.storage.attention;
      const StoredTensor *stored =
          checkpoint ? findCacheScale(*checkpoint, attention, side) : nullptr;
      int64_t heads = config.headsOf(layer).kvHeadCount;
      bool isUsable =
          stored && stored->type && llvm::is_contained({int64_t{1}, heads}, stored->elementCount());
      hasAny |= isUsable;
      // No row takes a negative scale. Each layer's differs, so that the plan has a table for each
      // whether or not the checkpoint is read.
      std::vector<float> scales{-1 - static_cast<float>(layer)};
      if (isUsable && !checkpoint->keepsToHeaders()) {
        scales.resize(stored->elementCount());
        DIECAST_CHECK(TensorReader().readFloats(*stored, 0, scales));
      }
      scales.resize(heads, float{scales.front()});
      caches.push_back(builder.getDenseF32ArrayAttr(scales));
    }
  if (hasAny)
    decoder.getBody()->front().setAttr(llm::cacheScalesKey, builder.getArrayAttr(caches));
  return llvm::Error::success();
}

} // namespace diecast
