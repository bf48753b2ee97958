# Linked statically, because an artifact needs nothing but glibc.
find_library(ONIGURUMA_LIBRARY libonig.a REQUIRED)
find_path(ONIGURUMA_INCLUDE_DIR oniguruma.h REQUIRED)

add_library(DiecastTokenizer STATIC
  BytePairEncoder.cpp
  Pipeline.cpp
  StreamDecoder.cpp
  Tokenizer.cpp
  Unicode.cpp)
target_include_directories(DiecastTokenizer SYSTEM PRIVATE ${ONIGURUMA_INCLUDE_DIR})
target_link_libraries(DiecastTokenizer PRIVATE ${ONIGURUMA_LIBRARY})
