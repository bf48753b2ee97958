// Reads the options that say which machine an artifact is for, and how its matrices are stored.
#pragma once

#include "compiler/driver/Compile.h"
#include "compiler/target/Target.h"

namespace diecast {

struct Choices {
  std::unique_ptr<Target> target;
  format::QuantType quantType = format::QuantType::None;
  /// 0 for a whole row, and when not quantizing.
  int64_t groupSize = 0;
  /// Whether int4 has zero points, and more bits where they help most.
  bool mixesFormats = false;
  /// The most drafts of a sequence in a step.
  int64_t drafts = 0;
};

/// Refuses options that the target has no use for.
llvm::Expected<Choices> readChoices(const CompileOptions &options);

} // namespace diecast
