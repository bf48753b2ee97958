if(TARGET DiecastBackend AND TARGET DiecastArtifact)
  add_subdirectory(diecast)
endif()
add_subdirectory(sim)
