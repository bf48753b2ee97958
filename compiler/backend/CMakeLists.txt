diecast_mlir_library(DiecastBackend Capacities.cpp Emit.cpp Export.cpp Pipeline.cpp)
target_link_libraries(DiecastBackend PUBLIC DiecastPasses)
