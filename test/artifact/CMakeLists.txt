diecast_unit_test(RuntimeTest
  SOURCES BenchTest.cpp EngineTest.cpp FakeDevice.cpp PayloadTest.cpp RandomWeightsTest.cpp
          StopFilterTest.cpp
  LIBRARIES DiecastRuntime ${CMAKE_DL_LIBS})

diecast_unit_test(AssemblerTest SOURCES AssemblerTest.cpp LIBRARIES DiecastArtifact)
