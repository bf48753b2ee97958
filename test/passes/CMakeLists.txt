diecast_unit_test(ScheduleTests SOURCES CostTest.cpp SchedulesTest.cpp LIBRARIES DiecastPasses)
