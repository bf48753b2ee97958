find_package(LLD REQUIRED CONFIG HINTS ${LLVM_DIR}/../lld)
find_program(DIECAST_PTXAS ptxas REQUIRED)

add_library(DiecastArtifact STATIC
  DataObject.cpp
  Executable.cpp
  Fatbin.cpp
  Installation.cpp
  MemoryFile.cpp
  Ptxas.cpp)
target_include_directories(DiecastArtifact SYSTEM PRIVATE ${LLD_INCLUDE_DIRS})
target_compile_definitions(DiecastArtifact PRIVATE DIECAST_BUILD_PTXAS="${DIECAST_PTXAS}")
target_link_libraries(DiecastArtifact PUBLIC DiecastMLIR
  PRIVATE DiecastFormat DiecastLz4 $<TARGET_FILE:lldELF> $<TARGET_FILE:lldCommon>)
add_dependencies(DiecastArtifact DiecastLinkInputs)
