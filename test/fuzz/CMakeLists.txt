add_custom_target(fuzzers)

# diecast_fuzzer(<name> <sources>... LIBRARIES ...): the libFuzzer program fuzz-<name>, whose seeds
# are in seeds.py. A build without DIECAST_FUZZ knows only the first source, which lint reads.
function(diecast_fuzzer name source)
  cmake_parse_arguments(ARG "" "" "LIBRARIES" ${ARGN})
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(fuzz-${name} PRIVATE DiecastFuzzing ${ARG_LIBRARIES})
  if(DIECAST_FUZZ)
    target_sources(fuzz-${name} PRIVATE ${ARG_UNPARSED_ARGUMENTS})
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer,address,undefined)
    add_dependencies(fuzzers fuzz-${name})
  endif()
endfunction()

add_library(DiecastFuzzing OBJECT EXCLUDE_FROM_ALL Fuzzing.cpp Mutators.cpp)
target_include_directories(DiecastFuzzing SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(DiecastFuzzing PUBLIC DiecastLLVM)

set(runtime ${PROJECT_SOURCE_DIR}/runtime)
diecast_fuzzer(constraint Constraint.cpp LIBRARIES DiecastGrammar)
diecast_fuzzer(gguf Gguf.cpp LIBRARIES DiecastGguf DiecastTokenizerCompiler)
diecast_fuzzer(onnx Onnx.cpp LIBRARIES DiecastOnnx)
diecast_fuzzer(safetensors Safetensors.cpp LIBRARIES DiecastCheckpoint)
diecast_fuzzer(template Template.cpp LIBRARIES DiecastChatCompiler DiecastTokenizerCompiler)
diecast_fuzzer(tokenizer Tokenizer.cpp LIBRARIES DiecastTokenizer DiecastTokenizerCompiler)
diecast_fuzzer(weights Weights.cpp
  ${runtime}/support/File.cpp ${runtime}/support/Mapping.cpp ${runtime}/weights/WeightsFile.cpp
  LIBRARIES DiecastFormat)
diecast_fuzzer(reply Reply.cpp LIBRARIES DiecastChatCompiler)
set(commands JsonSettings JsonSpelling JsonView Messages PromptLine Record Settings Tools)
list(TRANSFORM commands REPLACE ".+" "${runtime}/commands/\\0.cpp")
set(server MessagesQuery Query ResponsesQuery Translation)
list(TRANSFORM server REPLACE ".+" "${runtime}/server/\\0.cpp")
diecast_fuzzer(request Request.cpp ${commands} ${server} LIBRARIES DiecastChat DiecastGrammar)
