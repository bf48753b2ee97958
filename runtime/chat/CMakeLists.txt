add_library(DiecastChat STATIC
  Adaptation.cpp
  ArgumentReader.cpp
  Builtins.cpp
  Chat.cpp
  Continuation.cpp
  Filters.cpp
  Interpreter.cpp
  Json.cpp
  Methods.cpp
  Operators.cpp
  ParameterTypes.cpp
  Predicates.cpp
  Printing.cpp
  Program.cpp
  Rendering.cpp
  ReplyGrammar.cpp
  ReplyParser.cpp
  Scanner.cpp
  Text.cpp
  Value.cpp)
target_include_directories(DiecastChat SYSTEM PRIVATE ${DIECAST_JSON_INCLUDE_DIR})
target_compile_options(DiecastChat PRIVATE -Os)
target_link_libraries(DiecastChat PUBLIC DiecastTokenizer)
