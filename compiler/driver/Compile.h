// `diecast compile`: from a model's name to its executable and weights.
#pragma once

#include "llvm/Support/Error.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace diecast {

struct ModelSource;

/// The command's options as the user spelled them; docs/reference/compile.md says what they mean.
struct CompileOptions {
  std::string model;
  std::string output;
  std::string revision;
  std::string tokenizerFolder;
  /// A weights file that exists, to build the executable for.
  std::string weightsFile;
  /// Empty is the H100, except to `prepareRun` and with `weightsFile`.
  std::string target;
  std::string cpu;
  /// 0 has `prepareRun` choose one for a server.
  int64_t batch = 1;
  int64_t gpus = 1;
  std::optional<int64_t> context;
  std::optional<int64_t> smCount;
  std::string dtype = "auto";
  std::string kvDtype = "auto";
  std::string quant = "none";
  std::string groupSize;
  /// The path of a text, or empty for one that the model writes.
  std::optional<std::string> calibration;
  std::string adapter;
  /// "none", "lookup", "mtp" or a model. Empty is none, except to `prepareRun`.
  std::string draft;
  std::optional<int64_t> draftTokens;
  std::string emit = "exe";
  std::string stopAfter;
  std::string reportFile;
  std::optional<uint64_t> randomWeightsSeed;
  std::vector<std::string> disabledFusions;
  /// Keys of generation_config.json.
  std::vector<std::string> ignoredSettings;
  bool autotune = false;
  std::string tuningFile;
  /// Internal: which of its candidate schedules each kernel takes.
  int64_t candidate = 0;
  /// Internal: leaves the fatbin's images plain, so that an archive of many artifacts is smaller.
  bool noCompress = false;

  bool drafts() const { return !draft.empty() && draft != "none"; }
  bool draftsWithMtp() const { return draft == "mtp"; }
  bool hasDraftModel() const { return drafts() && draft != "lookup" && !draftsWithMtp(); }
  bool emitsText() const { return emit != "exe" && emit != "lib"; }
};

/// "import", then the passes in order.
std::vector<std::string> stoppingPoints();
std::vector<std::string> optionalFusions();

/// Notes and timings go to stderr. After an error, no file has changed.
llvm::Error compile(const CompileOptions &options);
/// For a caller that has located the model.
llvm::Error compile(const CompileOptions &options, const ModelSource &source);

} // namespace diecast
