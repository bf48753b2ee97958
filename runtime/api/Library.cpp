// The C API over a session and its service. No exception leaves this file.
#include "runtime/api/diecast.h"
#include "runtime/commands/PromptLine.h"
#include "runtime/commands/Targets.h"
#include "runtime/support/Text.h"

#include <climits>
#include <dlfcn.h>
#include <unistd.h>

namespace diecast::runtime {

/// A forked child has copies of the parent's handles, but not the thread that serves them, and the
/// locks in them may be held for ever. It can only abandon them.
struct Handle {
  bool isInherited() const { return owner != getpid(); }

  pid_t owner = getpid();
};

} // namespace diecast::runtime

struct DiecastModel : diecast::runtime::Handle {
  diecast::runtime::Arguments arguments;
  std::optional<diecast::runtime::Session> session;
  std::unique_ptr<diecast::runtime::Service> service;
};

struct DiecastStream : diecast::runtime::Handle {
  std::shared_ptr<diecast::runtime::RequestHandle> handle;
  size_t promptTokens = 0;
  bool hasLogprobs = false;
  int32_t finish = DiecastRunning;
  /// What the last chunk points at.
  diecast::runtime::Progress progress;
  std::string logprobs;
};

namespace diecast::runtime {
namespace {

thread_local char lastApiError[1024];

/// The value of `call`, or else `failed` with the reason kept for lastError.
template <typename T>
T orLastError(T failed, const auto &call) noexcept {
  auto keep = [&](const char *message) {
    std::snprintf(lastApiError, sizeof(lastApiError), "%s", message);
    return failed;
  };
  try {
    Result<T> result = call();
    return result ? *result : keep(result.error().message.c_str());
  } catch (const std::bad_alloc &) {
    return keep("out of host memory");
  } catch (const std::exception &exception) {
    return keep(exception.what());
  }
}

const format::Payload &ownPayload() {
  static const format::Payload payload = format::decodePayload(diecastPayload);
  return payload;
}

/// Empty if it is not known. The loader keeps the path as it was given, which may be relative, so
/// this is taken before the program can change its folder.
const std::string &libraryPath() {
  static const std::string path = [] {
    Dl_info place{};
    char resolved[PATH_MAX];
    bool isKnown = dladdr(diecastPayload, &place) != 0 && realpath(place.dli_fname, resolved);
    return std::string(isKnown ? resolved : "");
  }();
  return path;
}

Result<DiecastModel *> openModel(const DiecastOptions &options) {
  if (options.device < 0 || options.threads < 0 || options.threads > 1024)
    return fail("the device must be 0 or more, and the threads from 0 to 1024");
  auto model = std::make_unique<DiecastModel>();
  Arguments &arguments = model->arguments;
  arguments.command = Command::Serve;
  // A number that is too large to be a GPU is refused when the first is opened.
  for (uint32_t rank = 0; rank < ownPayload().plan.gpus; ++rank)
    arguments.devices.push_back(static_cast<int>(options.device + rank));
  arguments.reusesPrefixes = options.noPrefixReuse == 0;
  if (options.threads != 0)
    arguments.threadCount = options.threads;
  if (options.kvMemory != 0)
    arguments.kvMemory = options.kvMemory;
  if (options.weights) {
    arguments.weightsPath = options.weights;
  } else if (!ownPayload().manifest.randomWeightsSeed) {
    if (libraryPath().empty())
      return fail("cannot find this library's path; name the weights file in the options");
    arguments.weightsPath = concat(libraryPath(), format::weightsSuffix);
  }

  model->session.emplace(ownPayload(), arguments,
                         [&arguments] { return diecastTarget(ownPayload(), arguments, nullptr); });
  auto service = startService(*model->session, {});
  DIECAST_TRY(service);
  model->service = std::move(*service);
  return model.release();
}

Status checkOwner(const Handle &handle) {
  if (handle.isInherited())
    return fail("the model belongs to the parent process; load it after the fork");
  return ok();
}

Result<int64_t> tokenizeInto(DiecastModel &model, std::string_view text, std::span<int32_t> room) {
  DIECAST_TRY(checkOwner(model));
  auto tokenizer = model.session->tokenizer();
  DIECAST_TRY(tokenizer);
  auto ids = (*tokenizer)->encode(text);
  DIECAST_TRY(ids);
  std::copy_n(ids->begin(), std::min(ids->size(), room.size()), room.begin());
  return std::ssize(*ids);
}

Result<DiecastStream *> submitLine(DiecastModel &model, std::string_view text) {
  DIECAST_TRY(checkOwner(model));
  PromptLine line = readPromptLine(text, {});
  DIECAST_TRY(line.request);
  auto request = encodeRequest(*model.session, *line.request);
  DIECAST_TRY(request);
  auto order = orderFor(*model.session, std::move(*request));
  DIECAST_TRY(order);
  auto stream = std::make_unique<DiecastStream>();
  stream->promptTokens = order->prompt.size();
  stream->hasLogprobs = order->sampling.logprobs.has_value();
  auto handle = model.service->submit({std::move(*order)}, /*streams=*/true);
  DIECAST_TRY(handle);
  stream->handle = *handle;
  return stream.release();
}

Result<int32_t> readChunk(DiecastStream &stream, int32_t milliseconds, DiecastChunk &chunk) {
  DIECAST_TRY(checkOwner(stream));
  RequestHandle::Update update;
  do {
    auto taken =
        stream.handle->take(std::chrono::milliseconds(milliseconds < 0 ? INT32_MAX : milliseconds));
    DIECAST_TRY(taken);
    update = std::move(*taken);
  } while (milliseconds < 0 && update.progress.empty() && !update.isLast);

  const Progress &progress = stream.progress =
      update.progress.empty() ? Progress() : std::move(update.progress.front());
  if (progress.ending)
    stream.finish = progress.ending == Ending::Length      ? DiecastLength
                    : progress.ending == Ending::Cancelled ? DiecastCancelled
                                                           : DiecastStop;
  if (stream.hasLogprobs)
    stream.logprobs = spellLogprobs(std::span(progress.logprobs).first(progress.ids.size())).text;
  chunk = {progress.text.c_str(),
           progress.text.size(),
           progress.ids.data(),
           progress.ids.size(),
           stream.hasLogprobs ? stream.logprobs.c_str() : nullptr,
           stream.promptTokens,
           stream.finish};
  return 0;
}

Error refuseNull() { return fail("an argument is NULL"); }

constexpr DiecastApi firstApi = {
    .lastError = []() -> const char * { return lastApiError; },
    .info =
        [] {
          return orLastError<const char *>(nullptr, [] {
            static const std::string json = jsonObject(describeModel(ownPayload())).text;
            return json.c_str();
          });
        },
    .open =
        [](const DiecastOptions *options) {
          return orLastError<DiecastModel *>(
              nullptr, [&] { return openModel(options ? *options : DiecastOptions{}); });
        },
    .close =
        [](DiecastModel *model) {
          if (model && !model->isInherited())
            delete model;
        },
    .tokenize =
        [](DiecastModel *model, const char *text, size_t bytes, int32_t *ids, size_t capacity) {
          return orLastError<int64_t>(-1, [&] {
            bool isWhole = model && (text || bytes == 0) && (ids || capacity == 0);
            return isWhole ? tokenizeInto(*model, {text, bytes}, {ids, capacity}) : refuseNull();
          });
        },
    .submit =
        [](DiecastModel *model, const char *request) {
          return orLastError<DiecastStream *>(nullptr, [&] {
            return model && request ? submitLine(*model, request) : refuseNull();
          });
        },
    .read =
        [](DiecastStream *stream, int32_t milliseconds, DiecastChunk *chunk) {
          return orLastError<int32_t>(-1, [&] {
            return stream && chunk ? readChunk(*stream, milliseconds, *chunk) : refuseNull();
          });
        },
    .cancel =
        [](DiecastStream *stream) {
          if (stream && !stream->isInherited())
            stream->handle->cancel();
        },
    .release =
        [](DiecastStream *stream) {
          if (!stream || stream->isInherited())
            return;
          stream->handle->cancel();
          delete stream;
        },
};

} // namespace
} // namespace diecast::runtime

const DiecastApi *diecastApi(uint32_t version) {
  using namespace diecast::runtime;
  return orLastError<const DiecastApi *>(nullptr, [&] {
    libraryPath();
    return version == 1 ? &firstApi : nullptr;
  });
}
