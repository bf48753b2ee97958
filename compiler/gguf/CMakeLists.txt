diecast_mlir_library(DiecastGguf Config.cpp File.cpp Tensors.cpp Vocabulary.cpp)
target_link_libraries(DiecastGguf PUBLIC DiecastImport)
