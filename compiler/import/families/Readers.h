// How each family's config.json reads, with the defaults of transformers. Nothing outside this
// folder knows a family. Of a model that also reads images, a reader gives the text decoder.
#pragma once

#include "compiler/import/Config.h"

namespace diecast {

DecoderConfig readFalcon(const Settings &settings);
DecoderConfig readGemma2(const Settings &settings);
DecoderConfig readGemma3(const Settings &settings);
DecoderConfig readGemma3Text(const Settings &settings);
DecoderConfig readGemma4(const Settings &settings);
DecoderConfig readGemma4Text(const Settings &settings);
DecoderConfig readGPT2(const Settings &settings);
DecoderConfig readGptOss(const Settings &settings);
DecoderConfig readGranite(const Settings &settings);
DecoderConfig readGraniteMoe(const Settings &settings);
DecoderConfig readLlama(const Settings &settings);
DecoderConfig readMinistral3(const Settings &settings);
DecoderConfig readMistral(const Settings &settings);
DecoderConfig readMistral3(const Settings &settings);
DecoderConfig readMixtral(const Settings &settings);
DecoderConfig readOlmo3(const Settings &settings);
DecoderConfig readPhi3(const Settings &settings);
DecoderConfig readQwen2(const Settings &settings);
DecoderConfig readQwen3(const Settings &settings);
DecoderConfig readQwen35(const Settings &settings);
DecoderConfig readQwen35Moe(const Settings &settings);
DecoderConfig readQwen35MoeText(const Settings &settings);
DecoderConfig readQwen35Text(const Settings &settings);
DecoderConfig readQwen3Moe(const Settings &settings);
DecoderConfig readSmolLM3(const Settings &settings);

} // namespace diecast
