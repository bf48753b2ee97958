add_executable(diecast-opt Main.cpp)
target_link_libraries(diecast-opt PRIVATE DiecastPasses)
