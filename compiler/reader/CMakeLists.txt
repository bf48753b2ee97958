diecast_mlir_library(DiecastReader
  Gguf.cpp Mlir.cpp ModelReader.cpp ModelSource.cpp Onnx.cpp Transformers.cpp)
target_link_libraries(DiecastReader
  PUBLIC DiecastChatCompiler DiecastHub DiecastImport DiecastTokenizerCompiler
  PRIVATE DiecastGguf DiecastOnnx)
