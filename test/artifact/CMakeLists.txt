diecast_unit_test(RuntimeTest
  SOURCES BatchingTest.cpp BenchTest.cpp EngineTest.cpp FakeDevice.cpp HostTest.cpp PayloadTest.cpp
          RandomWeightsTest.cpp SchedulerRig.cpp SchedulerTest.cpp ScoringTest.cpp ServiceTest.cpp
          StopFilterTest.cpp ThreadPoolTest.cpp WorkListTest.cpp
  LIBRARIES DiecastRuntime ${CMAKE_DL_LIBS})

diecast_unit_test(AssemblerTest SOURCES AssemblerTest.cpp LIBRARIES DiecastArtifact)
