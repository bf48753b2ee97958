diecast_mlir_library(DiecastBackend Emit.cpp Export.cpp Pipeline.cpp)
target_link_libraries(DiecastBackend PUBLIC DiecastPasses)
