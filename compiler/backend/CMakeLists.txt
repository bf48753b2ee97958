diecast_mlir_library(DiecastBackend EmitObject.cpp EmitPTX.cpp Export.cpp Pipeline.cpp)
target_link_libraries(DiecastBackend PUBLIC DiecastPasses)
