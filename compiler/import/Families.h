// The model families, by `model_type`.
#pragma once

#include "compiler/import/Config.h"

#include <map>
#include <string_view>

namespace diecast {

/// Faults are left in the settings.
using FamilyReader = DecoderConfig (*)(const Settings &);

const std::map<std::string_view, FamilyReader> &families();

} // namespace diecast
