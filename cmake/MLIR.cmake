# Finds MLIR and defines how the libraries that use it are built.

find_package(Threads REQUIRED)
find_package(MLIR REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 21)
  message(FATAL_ERROR "Diecast needs MLIR 21, but ${MLIR_DIR} holds ${LLVM_PACKAGE_VERSION}. "
                      "Run ./dev build, or point MLIR_DIR at MLIR 21.")
endif()

# The programs take what they use from the static libraries, which is a quarter of the shared ones.
# The packages' own targets would bring the shared LLVM in as well. lld needs them in no order.
file(GLOB llvm_archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
file(GLOB mlir_archives ${LLVM_LIBRARY_DIR}/libMLIR*.a)
add_library(DiecastLLVM INTERFACE)
target_link_libraries(DiecastLLVM INTERFACE
  ${llvm_archives} ZLIB::ZLIB zstd::libzstd_shared Threads::Threads ${CMAKE_DL_LIBS} rt)
target_link_options(DiecastLLVM INTERFACE LINKER:--gc-sections)

add_library(DiecastMLIR INTERFACE)
target_include_directories(DiecastMLIR SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(DiecastMLIR INTERFACE ${mlir_archives} DiecastLLVM)
# The heavy work happens inside MLIR and LLVM, so -O1 costs no speed and builds faster.
target_compile_options(DiecastMLIR INTERFACE -O1 -UNDEBUG -Wno-unused-parameter)

file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(DiecastPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(DiecastPrecompiled PRIVATE DiecastMLIR)
target_precompile_headers(DiecastPrecompiled PRIVATE ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)
# A precompiled header names its sources by their full paths, so it must not come from a compiler
# cache that other checkouts share.
set_target_properties(DiecastPrecompiled PROPERTIES CXX_COMPILER_LAUNCHER "")

# diecast_mlir_library(<name> <sources>...): a static library over MLIR's precompiled headers.
function(diecast_mlir_library name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC DiecastMLIR)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_compile_options(${name} PRIVATE -include${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)
  else()
    target_precompile_headers(${name} REUSE_FROM DiecastPrecompiled)
  endif()
endfunction()

# diecast_tablegen(<target> <file.td> <output> <mlir-tblgen flags>...)
function(diecast_tablegen target source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} -I ${PROJECT_SOURCE_DIR} "-I$<JOIN:${MLIR_INCLUDE_DIRS},;-I>"
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path} -d ${path}.d --write-if-changed
    DEPENDS ${source}
    DEPFILE ${path}.d
    COMMAND_EXPAND_LISTS DEPENDS_EXPLICIT_ONLY)
  target_sources(${target} PRIVATE ${path})
endfunction()
