// The table of families.
#include "compiler/import/Families.h"

#include "compiler/import/families/Readers.h"

namespace diecast {

const std::map<std::string_view, FamilyReader> &families() {
  static const std::map<std::string_view, FamilyReader> table = {
      {"falcon", readFalcon},
      {"gemma2", readGemma2},
      {"gemma3", readGemma3},
      {"gemma3_text", readGemma3Text},
      {"gemma4", readGemma4},
      {"gemma4_text", readGemma4Text},
      {"gpt2", readGPT2},
      {"gpt_oss", readGptOss},
      {"granite", readGranite},
      {"granitemoe", readGraniteMoe},
      {"llama", readLlama},
      {"ministral3", readMinistral3},
      {"mistral", readMistral},
      {"mistral3", readMistral3},
      {"mixtral", readMixtral},
      {"olmo3", readOlmo3},
      {"phi3", readPhi3},
      {"qwen2", readQwen2},
      {"qwen3", readQwen3},
      {"qwen3_5", readQwen35},
      {"qwen3_5_moe", readQwen35Moe},
      {"qwen3_5_moe_text", readQwen35MoeText},
      {"qwen3_5_text", readQwen35Text},
      {"qwen3_moe", readQwen3Moe},
      {"smollm3", readSmolLM3},
  };
  return table;
}

} // namespace diecast
