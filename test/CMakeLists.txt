find_package(GTest REQUIRED CONFIG)
add_subdirectory(hub)
add_subdirectory(tokenizer)
add_subdirectory(chat)
add_subdirectory(artifact)
add_subdirectory(device)
add_subdirectory(weights)
add_subdirectory(passes)

find_program(LIT lit REQUIRED)
find_path(LIT_TOOLS FileCheck HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm
          REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME Lit COMMAND ${LIT} --verbose ${CMAKE_CURRENT_BINARY_DIR})
