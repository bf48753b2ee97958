find_package(Threads REQUIRED)
add_executable(diecast-step Step.cpp)
target_link_libraries(diecast-step PRIVATE DiecastRuntime Threads::Threads ${CMAKE_DL_LIBS})
