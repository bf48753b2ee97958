# Reading files needs no MLIR, and converting numbers wants full optimisation.
add_library(DiecastCheckpoint STATIC
  Adapter.cpp Blocks.cpp Checkpoint.cpp Elements.cpp InputFile.cpp ModulePattern.cpp Prequantized.cpp
  QuantizedFormat.cpp QuantizedRow.cpp Safetensors.cpp Settings.cpp StoredTensor.cpp
  TensorReader.cpp)
target_include_directories(DiecastCheckpoint SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS}
  PRIVATE ${ONIGURUMA_INCLUDE_DIR})
target_link_libraries(DiecastCheckpoint PUBLIC DiecastLLVM PRIVATE ${ONIGURUMA_LIBRARY})

diecast_mlir_library(DiecastImport
  Activations.cpp AttentionBlock.cpp BlockWeights.cpp CacheScales.cpp Config.cpp Decoder.cpp
  DecoderBuilder.cpp DeltaNetBlock.cpp Drafter.cpp EagleConfig.cpp ExpertBlock.cpp Families.cpp
  Generation.cpp Import.cpp Keys.cpp QuantizedWeights.cpp Rope.cpp WeightViews.cpp
  families/Gemma.cpp families/LayerNormed.cpp families/Llama.cpp families/Mistral.cpp
  families/Qwen.cpp)
target_link_libraries(DiecastImport PUBLIC DiecastCheckpoint DiecastDialects)
