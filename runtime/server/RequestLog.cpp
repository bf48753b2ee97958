// Both formats have the same fields. Whatever a client chose is cut short and escaped as JSON.
#include "runtime/server/RequestLog.h"

#include "runtime/commands/Tools.h"
#include "runtime/support/Text.h"

#include <cmath>
#include <ctime>
#include <poll.h>
#include <unistd.h>

namespace diecast::server {

std::string chooseRequestId(std::string_view given) {
  constexpr size_t mostIdBytes = 128;
  bool isFit =
      !given.empty() && given.size() <= mostIdBytes &&
      std::ranges::all_of(given, [](char letter) { return letter > ' ' && letter <= '~'; });
  return isFit ? std::string(given) : runtime::randomId("req_");
}

static std::string spellTime() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm parts{};
  char text[32];
  size_t size = std::strftime(text, sizeof(text), "%FT%T", gmtime_r(&now.tv_sec, &parts));
  std::snprintf(text + size, sizeof(text) - size, ".%03ldZ", now.tv_nsec / 1'000'000);
  return text;
}

/// A chat template may quote the conversation after its colon.
static std::string withoutQuotes(const std::string &reason) {
  constexpr size_t mostReasonBytes = 300;
  size_t end = reason.find(':', reason.find("the chat template"));
  return reason.substr(0, std::min(end, mostReasonBytes));
}

static runtime::Record describe(const RequestTrace &trace) {
  auto millisecondsTo = [&](Clock::time_point end) {
    return std::round(std::chrono::duration<double, std::micro>(end - trace.start).count()) / 1000;
  };
  runtime::Record fields = {{"time", spellTime()},
                            {"id", trace.id},
                            {"client", trace.peerAddress},
                            {"method", trace.method},
                            {"path", trace.path},
                            {"status", int64_t{trace.status}},
                            {"total_ms", millisecondsTo(Clock::now())}};
  if (trace.firstToken)
    fields.push_back({"first_token_ms", millisecondsTo(*trace.firstToken)});
  if (const Usage &usage = trace.usage; usage.promptTokens != 0)
    fields.insert(fields.end(), {{"prompt_tokens", usage.promptTokens},
                                 {"cached_tokens", usage.cachedTokens},
                                 {"completion_tokens", usage.newTokens}});
  if (!trace.reason.empty())
    fields.push_back({"reason", withoutQuotes(trace.reason)});
  return fields;
}

void RequestLog::write(const RequestTrace &trace) {
  if (format == runtime::LogFormat::None)
    return;
  runtime::Record fields = describe(trace);
  std::lock_guard lock(mutex);
  if (dropped != 0)
    fields.push_back({"dropped_lines", dropped});
  std::string line =
      format == runtime::LogFormat::Json ? runtime::toJson(fields) : runtime::toLogfmt(fields);
  // A pipe that polls as writable has a free page, which holds any line.
  pollfd reader{STDERR_FILENO, POLLOUT, 0};
  bool isWritten = poll(&reader, 1, 0) == 1 && reader.revents == POLLOUT &&
                   ::write(STDERR_FILENO, line.data(), line.size()) > 0;
  dropped = isWritten ? 0 : dropped + 1;
}

} // namespace diecast::server
