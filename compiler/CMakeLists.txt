add_subdirectory(import)
add_subdirectory(weights)
add_subdirectory(driver)
