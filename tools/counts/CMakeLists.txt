find_package(Threads REQUIRED)
add_executable(diecast-step Step.cpp)
target_link_libraries(diecast-step PRIVATE DiecastRuntime Threads::Threads ${CMAKE_DL_LIBS})

diecast_mlir_library(DiecastEstimates estimate/Kernels.cpp estimate/Serve.cpp estimate/StepClock.cpp)
target_link_libraries(DiecastEstimates PUBLIC DiecastBackend DiecastRuntime ${CMAKE_DL_LIBS})
add_executable(diecast-estimate estimate/Main.cpp)
target_link_libraries(diecast-estimate PRIVATE DiecastEstimates)
