find_package(Threads REQUIRED)

add_library(DiecastWeights STATIC OutputFile.cpp Packer.cpp)
target_link_libraries(DiecastWeights PUBLIC DiecastCheckpoint PRIVATE Threads::Threads)
