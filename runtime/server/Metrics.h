// The server's counts in the text format of Prometheus.
#pragma once

#include "runtime/engine/Service.h"

namespace diecast::server {

/// `responses` counts them by status.
std::string spellMetrics(const runtime::ServiceCounts &counts,
                         const std::map<int, uint64_t> &responses);

} // namespace diecast::server
