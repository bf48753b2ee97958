# What `cmake --install` copies. The programs find all of it from their own path.

# The shared libraries, such as libcurl, are in the prefix, or else where the build found them.
# Were the path set only when installing, CMake would pad it with empty entries, which mean ".".
set_target_properties(diecast diecast-sim PROPERTIES
  INSTALL_RPATH $ORIGIN/../lib INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS diecast diecast-sim DESTINATION bin)
install(TARGETS DiecastSimDriver DiecastSimNccl LIBRARY DESTINATION lib/diecast-sim)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/diecast DESTINATION lib)
install(FILES runtime/api/diecast.h DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/diecast)
install(FILES ${DIECAST_XGRAMMAR_DIR}/LICENSE ${DIECAST_XGRAMMAR_DIR}/NOTICE
  DESTINATION share/doc/diecast/xgrammar)
