// Notices a host that polls mapped memory without calling the driver. Queued work runs only when
// the host waits, and this is the one way of waiting that the driver is not told of.
#pragma once

namespace diecast::sim {

/// Starts the thread that watches for it, unless that is running.
void watchForPolling();

} // namespace diecast::sim
