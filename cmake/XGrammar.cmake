# Builds XGrammar from the source distribution that xgrammar.txt pins, with a few corrections.

set(DIECAST_XGRAMMAR_ARCHIVE "" CACHE FILEPATH "XGrammar's source distribution")
if(NOT EXISTS "${DIECAST_XGRAMMAR_ARCHIVE}")
  message(FATAL_ERROR "Set DIECAST_XGRAMMAR_ARCHIVE to the file that this command downloads:\n"
    "  pip download --no-deps --no-binary xgrammar --requirement cmake/xgrammar.txt")
endif()

set(DIECAST_XGRAMMAR_DIR ${PROJECT_BINARY_DIR}/xgrammar)
set(unpacked ${PROJECT_BINARY_DIR}/CMakeFiles/xgrammar)
file(REMOVE_RECURSE ${unpacked})
file(ARCHIVE_EXTRACT INPUT ${DIECAST_XGRAMMAR_ARCHIVE} DESTINATION ${unpacked} PATTERNS
  */LICENSE */NOTICE */cpp */include */picojson.h)
file(GLOB unpacked ${unpacked}/*)

function(correct_xgrammar file before after)
  file(READ ${unpacked}/cpp/${file} text)
  string(FIND "${text}" "${before}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "XGrammar's ${file} lacks this text, so is not the pinned one:\n${before}")
  endif()
  string(REPLACE "${before}" "${after}" text "${text}")
  file(WRITE ${unpacked}/cpp/${file} "${text}")
endfunction()

# A string with a length could hold control characters, which is not JSON. It now takes what it must
# not hold from a format such as "not 0 31 34 34", if it has one, which makes this the fast way to
# match one counted class too. If it only must not be empty, it may have escapes.
correct_xgrammar(json_schema_converter.cc [=[
      int32_t character =
          builder_.AddCharacterClass({{'"', '"'}, {'\\', '\\'}, {'\r', '\r'}, {'\n', '\n'}}, true);
]=] [=[
      std::istringstream numbers(spec.format.value_or("not 0 31 34 34 92 92").substr(3));
      std::vector<CharacterClassElement> banned;
      for (int32_t first, last; numbers >> first >> last;)
        banned.push_back({first, last});
      int32_t character = builder_.AddCharacterClass(banned, true);
      if (!spec.format && spec.min_length == 1 && spec.max_length == -1) {
        int32_t escape = Sequence({ByteString("\\"), RuleRef(kBasicEscape)});
        return Sequence({ByteString("\""), Choice({character, escape}), RuleRef(kBasicStringSub)});
      }
]=])
# With an escape, an additional key could spell a named property, and give it any value. And where
# such a key leaves the names, a rule of its own lets equal places share one pass over the vocabulary.
correct_xgrammar(json_schema_converter.cc
  [=[choices.push_back(Sequence({ByteString("\\"), RuleRef(kBasicEscape), RuleRef(kBasicStringSub)}));]=]
  [=[choices.back() = RuleRef(builder_.AddRuleWithHint(rule_name + "_other", choices.back()));]=])
# The cache of whole grammars would keep a failure for good. That of rules stays.
correct_xgrammar(grammar_compiler.cc ": cache_enabled_(cache_enabled && " ": cache_enabled_(false && ")
# XGrammar warns where it ignores part of a grammar, and runtime/grammar throws there.
correct_xgrammar(support/logging.h
  "~LogMessage() { LogMessageImpl" "~LogMessage() noexcept(false) { LogMessageImpl")

# Files that have not changed keep their times, and so are not compiled again.
file(GLOB_RECURSE names RELATIVE ${unpacked} ${unpacked}/*)
foreach(name ${names})
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${DIECAST_XGRAMMAR_DIR}/${folder})
  file(COPY_FILE ${unpacked}/${name} ${DIECAST_XGRAMMAR_DIR}/${name} ONLY_IF_DIFFERENT)
endforeach()

list(FILTER names INCLUDE REGEX "^cpp/.*\\.cc$")
list(FILTER names EXCLUDE REGEX tvm_ffi)
list(TRANSFORM names PREPEND ${DIECAST_XGRAMMAR_DIR}/)
add_library(XGrammar STATIC ${names})
set_target_properties(XGrammar PROPERTIES CXX_STANDARD 17 UNITY_BUILD OFF)
target_include_directories(XGrammar SYSTEM
  PUBLIC ${DIECAST_XGRAMMAR_DIR}/include ${DIECAST_XGRAMMAR_DIR}/3rdparty/dlpack/include
  PRIVATE ${DIECAST_XGRAMMAR_DIR}/3rdparty/picojson)
target_compile_definitions(XGrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_compile_options(XGrammar PRIVATE -w -Os -ffunction-sections -fdata-sections)
# These walk the vocabulary.
list(FILTER names INCLUDE REGEX "/(compiled_grammar|earley_parser|grammar_compiler|grammar_matcher)\\.cc$")
set_source_files_properties(${names} PROPERTIES COMPILE_OPTIONS -O2)
