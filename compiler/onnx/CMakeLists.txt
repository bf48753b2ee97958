find_package(ONNX REQUIRED CONFIG)

# The one library that sees Protobuf's headers.
add_library(DiecastOnnxReader STATIC Graph.cpp Reader.cpp)
target_link_libraries(DiecastOnnxReader
  PUBLIC DiecastCheckpoint PRIVATE ONNX::onnx_proto protobuf::libprotobuf)
target_link_options(DiecastOnnxReader INTERFACE LINKER:--as-needed)

diecast_mlir_library(DiecastOnnx
  ArithmeticRules.cpp Array.cpp Attention.cpp AttentionRules.cpp Emitter.cpp Evaluator.cpp
  ExpertRules.cpp Import.cpp IndexLayouts.cpp IndexRules.cpp LayoutRules.cpp Lift.cpp Neighbours.cpp
  Prober.cpp QuantizedRules.cpp Rotary.cpp Step.cpp Survey.cpp Translator.cpp View.cpp Weights.cpp)
target_link_libraries(DiecastOnnx PUBLIC DiecastImport PRIVATE DiecastOnnxReader)
set_target_properties(DiecastOnnx PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
