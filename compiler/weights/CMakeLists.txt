find_package(Threads REQUIRED)

add_library(DiecastWeights STATIC
  ColumnSurvey.cpp Float8.cpp MeasureCosts.cpp OutputFile.cpp Packer.cpp PanelWriter.cpp
  QuantizedReader.cpp Quantizer.cpp RecordWriter.cpp StoredWeights.cpp TensorPacker.cpp)
# Fused multiply-adds would make the quantizer's bits depend on the machine. It inlines every
# function that passes a wide vector, so their calling convention does not matter.
target_compile_options(DiecastWeights PRIVATE -ffp-contract=off -Wno-psabi)
target_link_libraries(DiecastWeights PUBLIC DiecastCheckpoint PRIVATE DiecastFormat Threads::Threads)
