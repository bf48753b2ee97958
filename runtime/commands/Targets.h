// Opens the device that an artifact was compiled for.
#pragma once

#include "runtime/commands/Arguments.h"
#include "runtime/device/Device.h"
#include "runtime/device/Profile.h"
#include "runtime/format/Payload.h"

#include <memory>

// The compiler defines this, under its name in Payload.h.
extern "C" const uint8_t diecastPayload[];

namespace diecast::runtime {

/// `profile` is null unless one was asked for.
using TargetOpener = Result<std::unique_ptr<Device>> (*)(const format::Payload &payload,
                                                         const Arguments &arguments,
                                                         Profile *profile);

// The compiler makes the first an alias of one of the others, under the names in Payload.h. The
// linker then drops the other device, and with it the need for its kind of code.
extern "C" const TargetOpener diecastTarget, diecastGpuTarget, diecastCpuTarget;

} // namespace diecast::runtime
