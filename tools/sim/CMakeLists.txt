# diecast-sim, and the stand-in driver that it finds in ../lib/diecast-sim.

# Lists the driver calls that existed in CUDA 12.4, from the version in each one's typedef.
file(STRINGS ${DIECAST_CUDA_INCLUDE_DIR}/cudaTypedefs.h typedefs REGEX "^typedef .*PFN_cu")
string(REGEX MATCHALL "PFN_cu[A-Za-z0-9]+_v[0-9]+" typedefs "${typedefs}")
set(calls "")
foreach(typedef IN LISTS typedefs)
  string(REGEX MATCH "PFN_(.+)_v([0-9]+)" _ ${typedef})
  if(CMAKE_MATCH_2 LESS_EQUAL 12040)
    list(APPEND calls "DIECAST_SIM_CALL(${CMAKE_MATCH_1})\n")
  endif()
endforeach()
list(REMOVE_DUPLICATES calls)
list(JOIN calls "" calls)
file(CONFIGURE OUTPUT DriverCalls.inc CONTENT "${calls}")

add_library(DiecastSimDriver SHARED
  driver/Allocations.cpp
  driver/Contexts.cpp
  driver/Driver.cpp
  driver/HostPolling.cpp
  driver/Image.cpp
  driver/Modules.cpp
  driver/Nccl.cpp
  driver/Queues.cpp
  driver/Streams.cpp
  driver/Unsupported.cpp
  isa/Addressing.cpp
  isa/AsyncCopy.cpp
  isa/Barriers.cpp
  isa/Clusters.cpp
  isa/Collective.cpp
  isa/Control.cpp
  isa/Convert.cpp
  isa/Counts.cpp
  isa/Decoder.cpp
  isa/Float.cpp
  isa/Integer.cpp
  isa/LoadStore.cpp
  isa/Moves.cpp
  isa/Operands.cpp
  isa/RegisterAllocator.cpp
  isa/Wgmma.cpp
  isa/WgmmaFp8.cpp
  isa/WgmmaMath.cpp
  machine/Block.cpp
  machine/Cluster.cpp
  machine/Device.cpp
  machine/Forms.cpp
  machine/Memory.cpp
  machine/Peers.cpp
  machine/Races.cpp
  machine/Reads.cpp
  machine/Transfer.cpp
  machine/Warp.cpp
  ptx/Parser.cpp)
# Its weak definitions would clash with the real ones.
set_source_files_properties(driver/Unsupported.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(DiecastSimDriver SYSTEM PRIVATE ${DIECAST_CUDA_INCLUDE_DIR})
target_link_libraries(DiecastSimDriver PRIVATE DiecastLz4)
# Registers are read at several widths, and PTX says where rounding happens.
target_compile_options(DiecastSimDriver PRIVATE -fno-strict-aliasing -ffp-contract=off
  -fno-math-errno)
# It has a thread of its own, so it must never be unloaded.
target_link_options(DiecastSimDriver PRIVATE -static-libstdc++ -static-libgcc -Wl,-Bsymbolic
  -pthread -Wl,-z,nodelete -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver/Exports.map)
set_target_properties(DiecastSimDriver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/diecast-sim)

# The driver has NCCL's calls too, so this libnccl.so.2 only has to depend on it.
file(CONFIGURE OUTPUT NcclLibrary.cpp CONTENT "")
add_library(DiecastSimNccl SHARED ${CMAKE_CURRENT_BINARY_DIR}/NcclLibrary.cpp)
target_link_libraries(DiecastSimNccl PRIVATE -nostdlib -Wl,--no-as-needed DiecastSimDriver)
set_target_properties(DiecastSimNccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 SKIP_BUILD_RPATH ON
  EXPORT_COMPILE_COMMANDS OFF LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/diecast-sim)

add_executable(diecast-sim Main.cpp Report.cpp)
add_dependencies(diecast-sim DiecastSimDriver DiecastSimNccl)
