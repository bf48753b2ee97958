find_package(GTest REQUIRED CONFIG)
add_subdirectory(hub)
add_subdirectory(tokenizer)
add_subdirectory(artifact)
