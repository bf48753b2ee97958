add_subdirectory(api)
add_subdirectory(device)
add_subdirectory(grammar)
add_subdirectory(server)

diecast_unit_test(RuntimeTest
  SOURCES commands/BenchTest.cpp cpu/HostTest.cpp cpu/ThreadPoolTest.cpp engine/BatchingTest.cpp
          engine/EngineTest.cpp engine/FakeDevice.cpp engine/LookupTest.cpp engine/SchedulerRig.cpp
          engine/SchedulerTest.cpp engine/ScoringTest.cpp engine/ServiceTest.cpp
          engine/StopFilterTest.cpp engine/WorkListTest.cpp format/PayloadTest.cpp
          weights/RandomWeightsTest.cpp
  LIBRARIES DiecastRuntime ${CMAKE_DL_LIBS})
