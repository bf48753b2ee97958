# Reading files needs no MLIR, and converting numbers wants full optimisation.
add_library(DiecastCheckpoint STATIC
  Checkpoint.cpp Elements.cpp InputFile.cpp Prequantized.cpp Safetensors.cpp Settings.cpp
  StoredTensor.cpp TensorReader.cpp)
target_include_directories(DiecastCheckpoint SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(DiecastCheckpoint PUBLIC LLVM)

diecast_mlir_library(DiecastImport
  Activations.cpp Config.cpp Decoder.cpp Families.cpp Generation.cpp Import.cpp Keys.cpp Rope.cpp)
target_link_libraries(DiecastImport PUBLIC DiecastCheckpoint DiecastDialects)
