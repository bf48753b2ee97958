add_library(DiecastGrammar STATIC
  Alternatives.cpp
  Compiler.cpp
  Constraint.cpp
  Document.cpp
  Json.cpp
  Keywords.cpp
  Lowering.cpp
  Matcher.cpp
  Objects.cpp
  Pattern.cpp
  PatternParser.cpp
  Scalars.cpp
  Translation.cpp
  Vocabulary.cpp
  WorkLimit.cpp)
target_include_directories(DiecastGrammar SYSTEM PRIVATE ${DIECAST_JSON_INCLUDE_DIR})
target_compile_options(DiecastGrammar PRIVATE -Os)
target_link_libraries(DiecastGrammar PUBLIC DiecastTokenizer PRIVATE XGrammar)
# operator new and operator delete; see WorkLimit.h.
target_link_options(DiecastGrammar INTERFACE LINKER:--wrap=_Znwm,--wrap=_ZdlPv,--wrap=_ZdlPvm)
