find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

add_library(DiecastHub STATIC
  Backoff.cpp
  Cache.cpp
  Download.cpp
  Environment.cpp
  GgufNames.cpp
  Http.cpp
  Hub.cpp)
target_link_libraries(DiecastHub PUBLIC DiecastCheckpoint PRIVATE CURL::libcurl OpenSSL::Crypto)
