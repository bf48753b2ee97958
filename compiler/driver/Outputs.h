// The files or the stream that one compilation writes.
#pragma once

#include "compiler/driver/Compile.h"
#include "compiler/weights/OutputFile.h"

namespace diecast {

class Outputs {
public:
  explicit Outputs(const CompileOptions &options) : options(options) {}

  /// Starts the drafts, so that a bad path shows before any long work.
  llvm::Error create();
  llvm::Error refuseToOverwrite(llvm::ArrayRef<std::string> inputs) const;

  /// Null when text goes to a stream.
  OutputFile *main() { return output ? &*output : nullptr; }
  /// Null when there is to be no weights file.
  OutputFile *weights() { return weightsOutput ? &*weightsOutput : nullptr; }
  std::string weightsPath() const;
  /// Null without --report.
  OutputFile *report() { return reportOutput ? &*reportOutput : nullptr; }
  llvm::Error writeText(llvm::StringRef text);
  /// Puts all the drafts in their places, and `other` too unless it is null.
  llvm::Error publish(OutputFile *other);

private:
  bool isStdout() const { return options.output == "-" || options.output == "/dev/stdout"; }
  llvm::Error createReport();
  llvm::Error linkStoredWeights() const;

  const CompileOptions &options;
  std::string outputPath;
  std::optional<OutputFile> output;
  std::optional<OutputFile> weightsOutput;
  std::optional<OutputFile> reportOutput;
};

} // namespace diecast
