find_path(DIECAST_HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

add_library(DiecastServer STATIC
  Acceptor.cpp
  Access.cpp
  BlockReply.cpp
  Budget.cpp
  ChoicesReply.cpp
  Completions.cpp
  Connection.cpp
  Costs.cpp
  HostMemory.cpp
  Http.cpp
  MessagesQuery.cpp
  MessagesReply.cpp
  Metrics.cpp
  Query.cpp
  Refusal.cpp
  RequestLog.cpp
  ResponsesQuery.cpp
  ResponsesReply.cpp
  Routes.cpp
  Serve.cpp
  Tokens.cpp
  Translation.cpp)
# httplib takes longer to compile than all the rest, and seldom needs to be.
set_source_files_properties(Http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(DiecastServer SYSTEM PRIVATE
  ${DIECAST_HTTPLIB_INCLUDE_DIR} ${DIECAST_JSON_INCLUDE_DIR})
target_compile_options(DiecastServer PRIVATE -Os)
target_link_libraries(DiecastServer PUBLIC DiecastRuntime)
