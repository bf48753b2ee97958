// A line on the standard error for each request. It has no text of a prompt or an answer.
#pragma once

#include "runtime/commands/Arguments.h"
#include "runtime/server/Http.h"

#include <mutex>

namespace diecast::server {

/// The client's own id if it is fit for a header and a log, and else a random one.
std::string chooseRequestId(std::string_view given);

class RequestLog {
public:
  explicit RequestLog(runtime::LogFormat format) : format(format) {}

  /// Never waits for the reader. A line that it has no room for is dropped, and counted in the
  /// next.
  void write(const RequestTrace &trace);

private:
  runtime::LogFormat format;
  std::mutex mutex;
  uint64_t dropped = 0;
};

} // namespace diecast::server
