add_subdirectory(bench)
add_subdirectory(diecast)
add_subdirectory(diecast-opt)
add_subdirectory(sim)
