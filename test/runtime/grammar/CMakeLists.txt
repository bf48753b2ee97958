diecast_test_driver(grammar-driver
  SOURCES Driver.cpp
  LIBRARIES DiecastGrammar DiecastTokenizerCompiler Threads::Threads)
