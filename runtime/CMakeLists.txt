# Every artifact carries this code, so the final link drops the functions that it does not use.
add_compile_options(-ffunction-sections -fdata-sections)

find_path(DIECAST_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
find_path(DIECAST_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
# Only the header: the driver is loaded at run time.
find_path(DIECAST_CUDA_INCLUDE_DIR cuda.h REQUIRED
  PATHS /usr/local/cuda PATH_SUFFIXES targets/x86_64-linux/include include)

add_subdirectory(tokenizer)
add_subdirectory(chat)
add_subdirectory(grammar)

add_library(DiecastFormat STATIC format/Checksum.cpp format/Footprint.cpp format/Payload.cpp)
target_include_directories(DiecastFormat SYSTEM PRIVATE ${DIECAST_XXHASH_INCLUDE_DIR})

find_path(DIECAST_LIBEDIT_PREFIX lib/libedit.a REQUIRED)
add_library(DiecastTerminal STATIC support/Termcap.cpp support/Terminal.cpp)
target_include_directories(DiecastTerminal SYSTEM PRIVATE ${DIECAST_LIBEDIT_PREFIX}/include)
target_compile_options(DiecastTerminal PRIVATE -Os)
target_link_libraries(DiecastTerminal PRIVATE ${DIECAST_LIBEDIT_PREFIX}/lib/libedit.a)

add_library(DiecastRuntime STATIC
  commands/Answers.cpp
  commands/Arguments.cpp
  commands/Bench.cpp
  commands/Conversation.cpp
  commands/Generate.cpp
  commands/Inspect.cpp
  commands/JsonSettings.cpp
  commands/JsonSpelling.cpp
  commands/JsonView.cpp
  commands/Messages.cpp
  commands/OutputFile.cpp
  commands/Peer.cpp
  commands/Perplexity.cpp
  commands/PromptLine.cpp
  commands/Record.cpp
  commands/Requests.cpp
  commands/Score.cpp
  commands/Session.cpp
  commands/Settings.cpp
  commands/Tools.cpp
  cpu/CpuDevice.cpp
  cpu/Processor.cpp
  cpu/Resources.cpp
  cpu/ThreadPool.cpp
  device/CudaCard.cpp
  device/CudaDevice.cpp
  device/CudaDriver.cpp
  device/CudaGraph.cpp
  device/Nccl.cpp
  engine/Admission.cpp
  engine/Benchmark.cpp
  engine/Completion.cpp
  engine/Engine.cpp
  engine/Executor.cpp
  engine/Guide.cpp
  engine/KvCache.cpp
  engine/Lookup.cpp
  engine/LookupDrafter.cpp
  engine/Masking.cpp
  engine/Memory.cpp
  engine/ModelDrafter.cpp
  engine/Packing.cpp
  engine/PrefixTree.cpp
  engine/Runner.cpp
  engine/Sampling.cpp
  engine/Scheduler.cpp
  engine/Scoring.cpp
  engine/Service.cpp
  engine/Speculator.cpp
  engine/StepKinds.cpp
  engine/StopFilter.cpp
  engine/WaitQueue.cpp
  engine/WorkList.cpp
  support/File.cpp
  support/LineReader.cpp
  support/Mapping.cpp
  weights/RandomWeights.cpp
  weights/Shards.cpp
  weights/WeightsFile.cpp)
target_include_directories(DiecastRuntime SYSTEM PRIVATE
  ${DIECAST_CUDA_INCLUDE_DIR} ${DIECAST_JSON_INCLUDE_DIR})
# The kernels do the work, so size counts for more than speed here.
target_compile_options(DiecastRuntime PRIVATE -Os)
target_link_libraries(DiecastRuntime
  PUBLIC DiecastChat DiecastFormat DiecastGrammar DiecastTerminal DiecastTokenizer)

add_library(DiecastProbe STATIC probe/Probe.cpp)
target_link_libraries(DiecastProbe PRIVATE DiecastRuntime)

add_subdirectory(server)

# lib/diecast holds all that `diecast compile` needs to link an artifact. runtime.o is a partial
# link of the runtime with what it uses of the static libraries, which leaves only glibc.
set(DIECAST_LINK_INPUTS ${PROJECT_BINARY_DIR}/lib/diecast)
add_executable(DiecastLinkInputs api/Library.cpp commands/Main.cpp commands/Targets.cpp)
target_link_libraries(DiecastLinkInputs PRIVATE DiecastServer -l:libstdc++.a -lgcc -lgcc_eh)
# CMake takes it for a program, but it also goes into shared libraries.
target_compile_options(DiecastLinkInputs PRIVATE -fPIC -Os)
target_link_options(DiecastLinkInputs PRIVATE -r -nostdlib)
if(DIECAST_SANITIZE)
  # runtime.o then holds the sanitizers' own libraries too. Their reports need the symbols.
  target_link_options(DiecastLinkInputs PRIVATE -fsanitize-link-runtime -fsanitize-link-c++-runtime)
  set(link_options --gc-sections)
else()
  target_link_options(DiecastLinkInputs PRIVATE LINKER:--strip-debug)
  set(link_options "--gc-sections --icf=all --strip-all")
endif()
file(CONFIGURE OUTPUT ${DIECAST_LINK_INPUTS}/link.options CONTENT "${link_options}\n")
set_target_properties(DiecastLinkInputs PROPERTIES
  OUTPUT_NAME runtime.o RUNTIME_OUTPUT_DIRECTORY ${DIECAST_LINK_INPUTS} SKIP_BUILD_RPATH ON)

foreach(name Scrt1.o crti.o crtn.o crtbeginS.o crtendS.o libc_nonshared.a
             libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 ld-linux-x86-64.so.2)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
                  OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT IS_ABSOLUTE "${path}")
    message(FATAL_ERROR "${CMAKE_CXX_COMPILER} has no ${name}, which artifacts are linked with.")
  endif()
  configure_file(${path} ${DIECAST_LINK_INPUTS}/${name} COPYONLY)
endforeach()
configure_file(api/Exports.map ${DIECAST_LINK_INPUTS}/Exports.map COPYONLY)
configure_file(api/diecast.h ${PROJECT_BINARY_DIR}/include/diecast.h COPYONLY)
