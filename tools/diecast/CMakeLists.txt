add_executable(diecast Main.cpp)
target_link_libraries(diecast PRIVATE DiecastDriver DiecastMLIR DiecastRuntime)
