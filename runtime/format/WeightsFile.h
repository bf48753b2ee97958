// OUT.weights: a safetensors file with one tensor of shape [rows, columns] for each Weight buffer
// of the plan, under the buffer's name, and the keys below in its "__metadata__". A weight in
// panels is of type U8.
#pragma once

#include "runtime/format/Plan.h"

#include <array>
#include <string>
#include <string_view>

namespace diecast::format {

/// Added to the executable's path.
constexpr std::string_view weightsSuffix = ".weights";

constexpr std::string_view weightsVersionKey = "diecast.version";
/// The version that is written. All from 1 on are read.
constexpr int weightsVersion = 2;
/// The manifest's `source`. It is only ever shown, since fine-tunes of one model may swap files.
constexpr std::string_view weightsSourceKey = "diecast.source";

/// The manifest's `matrices.type`, which no tensor shows if all are quantized. Version 1 lacks it.
constexpr std::string_view weightsTypeKey = "diecast.dtype";

/// Before a tensor's name, this is the key of its checksum; see Checksum.h.
constexpr std::string_view weightsChecksumPrefix = "diecast.checksum.";
constexpr int firstVersionWithChecksums = 2;

/// Digests of all that an executable bakes in and that must suit its weights. They are compared as
/// text, and none depends on batch, context, schedule or the values of the weights.
struct Fingerprints {
  std::string layout;
  std::string config;
  std::string tokenizer;
  std::string chatTemplate;
  std::string eosIds;
  std::string tokenizerConfig;
};

struct FingerprintField {
  std::string_view key;
  /// What a message calls it.
  std::string_view description;
  std::string Fingerprints::*member;
  /// The first version of the file that has it.
  int version = 1;
};

constexpr std::array<FingerprintField, 6> fingerprintFields = {{
    {"diecast.layout", "tensor layout", &Fingerprints::layout},
    {"diecast.config", "numeric configuration", &Fingerprints::config},
    {"diecast.tokenizer", "tokenizer", &Fingerprints::tokenizer},
    {"diecast.template", "chat template", &Fingerprints::chatTemplate},
    {"diecast.eos_ids", "EOS ids", &Fingerprints::eosIds},
    {"diecast.tokenizer_config", "tokenizer configuration", &Fingerprints::tokenizerConfig, 2},
}};

/// 0 for a version that this build does not read.
inline int parseWeightsVersion(std::string_view text) {
  for (int version = 1; version <= weightsVersion; ++version)
    if (text == std::to_string(version))
      return version;
  return 0;
}

/// The descriptions of the fingerprints in which a file differs, with commas between them.
/// `valueOf` takes a key of its metadata.
std::string listDifferences(const Fingerprints &expected, int version, const auto &valueOf) {
  std::string list;
  for (const FingerprintField &field : fingerprintFields)
    if (field.version <= version && valueOf(field.key) != expected.*field.member)
      list.append(list.empty() ? "" : ", ").append(field.description);
  return list;
}

/// Whether the differences, if any, come from the tokenizer's files. Saving a fine-tune often
/// rewrites those.
bool differsOnlyInText(const Fingerprints &expected, int version, const auto &valueOf) {
  return std::ranges::all_of(fingerprintFields, [&](const FingerprintField &field) {
    bool isOfText = field.member != &Fingerprints::layout && field.member != &Fingerprints::config;
    return isOfText || field.version > version || valueOf(field.key) == expected.*field.member;
  });
}

constexpr std::string_view safetensorsName(WeightFormat format, WeightLayout layout) {
  if (layout != WeightLayout::Rows)
    return "U8";
  return format.type == ElementType::BF16  ? "BF16"
         : format.type == ElementType::F16 ? "F16"
                                           : "F32";
}

/// Before a tensor's name, this is the key of its description, unless it is laid out in rows.
constexpr std::string_view descriptionPrefix(WeightLayout layout) {
  return layout == WeightLayout::Records ? "diecast.records." : "diecast.panels.";
}

} // namespace diecast::format
