find_package(utf8proc REQUIRED CONFIG)

add_library(DiecastChatCompiler STATIC
  CaseTables.cpp
  Checks.cpp
  CompileChat.cpp
  Expressions.cpp
  FindReplyFormat.cpp
  Lexer.cpp
  Statements.cpp)
target_link_libraries(DiecastChatCompiler
  PUBLIC DiecastCheckpoint DiecastChat PRIVATE utf8proc::utf8proc)
