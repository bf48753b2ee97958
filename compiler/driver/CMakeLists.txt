diecast_mlir_library(DiecastDriver
  ArtifactCache.cpp Assemble.cpp Autotune.cpp Check.cpp Compile.cpp Frontend.cpp ModelSource.cpp Outputs.cpp
  Run.cpp Target.cpp Tuner.cpp TuningFile.cpp)
target_link_libraries(DiecastDriver PRIVATE
  DiecastArtifact DiecastBackend DiecastChatCompiler DiecastHub DiecastImport DiecastOnnx
  DiecastReport DiecastRuntime DiecastTokenizerCompiler DiecastWeights ${CMAKE_DL_LIBS})
target_include_directories(DiecastDriver SYSTEM PRIVATE ${DIECAST_CUDA_INCLUDE_DIR})
