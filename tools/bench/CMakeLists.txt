find_package(Threads REQUIRED)
add_executable(diecast-peaks Peaks.cpp)
target_link_libraries(diecast-peaks PRIVATE Threads::Threads)
