diecast_mlir_library(DiecastDriver
  ArtifactCache.cpp Autotune.cpp Check.cpp Choices.cpp Compile.cpp DraftReader.cpp Frontend.cpp
  Outputs.cpp Run.cpp Sizing.cpp Tuner.cpp TuningFile.cpp)
target_link_libraries(DiecastDriver PRIVATE
  DiecastCalibrate DiecastReader DiecastReport DiecastRuntime DiecastTarget DiecastWeights
  ${CMAKE_DL_LIBS})
target_include_directories(DiecastDriver SYSTEM PRIVATE ${DIECAST_CUDA_INCLUDE_DIR})
