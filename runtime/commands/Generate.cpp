// The generate command: prompts to ids, ids through the engine, and new ids to streamed text.
#include "runtime/commands/PromptFile.h"
#include "runtime/commands/Record.h"
#include "runtime/commands/Session.h"
#include "runtime/engine/StopFilter.h"
#include "runtime/support/Text.h"

#include <random>
#include <set>

namespace diecast::runtime {
namespace {

/// A request that has passed every check, so that only the device can fail it.
struct Job {
  std::vector<int32_t> prompt;
  GenerationSettings settings;
};

/// The settings of generation_config.json that would change this draw, but that the sampler lacks.
std::string listUnappliedDefaults(const format::SamplingDefaults &defaults, bool greedy) {
  std::vector<std::string> settings = defaults.others;
  if (defaults.repetitionPenalty != 1)
    settings.push_back(concat("repetition_penalty ", defaults.repetitionPenalty));
  if (!greedy && defaults.topK > 0)
    settings.push_back(concat("top_k ", defaults.topK));
  if (!greedy && defaults.topP < 1)
    settings.push_back(concat("top_p ", defaults.topP));
  if (!greedy && defaults.minP > 0)
    settings.push_back(concat("min_p ", defaults.minP));
  std::string list;
  for (const std::string &setting : settings)
    list += concat(list.empty() ? "" : ", ", setting);
  return list;
}

class GenerateCommand {
public:
  explicit GenerateCommand(Session &session)
      : session(session), json(session.arguments.json || session.arguments.promptsPath) {}

  Status runArguments();
  Status runFile(const std::string &path);

private:
  Result<Job> check(const Request &request);
  Sampling chooseSampling(const Job &job);
  /// Streams the text, or prints `record` with the result added.
  Status run(const Job &job, Record record);

  void noteOnce(const std::string &text) {
    if (noted.insert(text).second)
      note(text);
  }

  Session &session;
  bool json;
  std::set<std::string> noted;
};

Result<Job> GenerateCommand::check(const Request &request) {
  Job job{{}, request.settings};
  if (const auto *text = std::get_if<std::string>(&request.prompt)) {
    auto tokenizer = session.tokenizer();
    DIECAST_TRY(tokenizer);
    auto ids = (*tokenizer)->encode(*text);
    DIECAST_TRY(ids);
    job.prompt = std::move(*ids);
  } else {
    job.prompt = std::get<std::vector<int32_t>>(request.prompt);
  }
  DIECAST_TRY(checkIds(session.manifest, job.prompt));
  if (!job.settings.stops.empty() && !session.hasTokenizer())
    return fail("a stop string needs a tokenizer; compile the model with --tokenizer DIR");
  return job;
}

Sampling GenerateCommand::chooseSampling(const Job &job) {
  const GenerationSettings &settings = job.settings;
  const format::SamplingDefaults &defaults = session.manifest.sampling;
  Sampling sampling;
  sampling.maxTokens = settings.maxTokens.value_or(sampling.maxTokens);
  sampling.ignoreEos = settings.ignoreEos;
  sampling.temperature = settings.temperature.value_or(defaults.temperature);
  bool greedy = sampling.temperature == 0;

  if (!settings.temperature)
    noteOnce(concat("temperature ", sampling.temperature, greedy ? " (greedy)" : "",
                    ", the model's default"));
  if (std::string list = listUnappliedDefaults(defaults, greedy); !list.empty())
    noteOnce(concat("warning: not applied from generation_config.json: ", list,
                    "; only greedy and temperature sampling are supported yet"));

  sampling.seed = settings.seed.value_or(0);
  if (!settings.seed && !greedy) {
    sampling.seed = std::random_device()();
    note(concat("seed ", sampling.seed));
  }
  return sampling;
}

Status GenerateCommand::run(const Job &job, Record record) {
  auto engine = session.engine();
  DIECAST_TRY(engine);
  std::optional<tokenizer::StreamDecoder> decoder;
  if (session.hasTokenizer()) {
    auto tokenizer = session.tokenizer();
    DIECAST_TRY(tokenizer);
    decoder.emplace(**tokenizer, job.prompt);
  }

  std::vector<int32_t> ids;
  std::string text;
  StopFilter filter(job.settings.stops);
  auto show = [&](const std::string &piece) {
    text += piece;
    return json ? ok() : print(piece);
  };
  auto takeToken = [&](int32_t token) -> Result<bool> {
    if (decoder)
      DIECAST_TRY(show(filter.push(decoder->push(token))));
    else if (!json)
      DIECAST_TRY(print(concat(ids.empty() ? "" : ",", token)));
    ids.push_back(token);
    return !filter.stopped();
  };

  Sampling sampling = chooseSampling(job);
  auto finish = (*engine)->generate(job.prompt, sampling, takeToken);
  DIECAST_TRY(finish);
  if (decoder) {
    DIECAST_TRY(show(filter.push(decoder->finish())));
    DIECAST_TRY(show(filter.finish()));
  }

  bool ranOut = *finish == Finish::Length && !filter.stopped();
  record.insert(record.end(), {{"ids", jsonArray(ids)},
                               {"text", text},
                               {"finish_reason", std::string(ranOut ? "length" : "stop")},
                               {"prompt_tokens", job.prompt.size()}});
  DIECAST_TRY(print(json ? toJson(record) : "\n"));
  if (ranOut && std::ssize(ids) < sampling.maxTokens)
    noteOnce(concat("stopped at the end of the context, ", session.manifest.context, " positions"));
  return ok();
}

Status GenerateCommand::runArguments() {
  const Arguments &arguments = session.arguments;
  std::vector<Job> jobs;
  for (const Prompt &prompt : arguments.prompts) {
    auto job = check({prompt, arguments.settings});
    if (!job && arguments.prompts.size() > 1)
      return fail("prompt ", jobs.size() + 1, ": ", job.error().message);
    DIECAST_TRY(job);
    jobs.push_back(std::move(*job));
  }
  for (const Job &job : jobs)
    DIECAST_TRY(run(job, {}));
  return ok();
}

Status GenerateCommand::runFile(const std::string &path) {
  auto file = PromptFile::open(path, session.arguments.settings);
  DIECAST_TRY(file);
  DIECAST_TRY(session.engine());

  size_t total = 0;
  size_t refused = 0;
  for (;; ++total) {
    auto next = file->next();
    DIECAST_TRY(next);
    if (!*next)
      break;
    PromptLine &line = **next;
    Record record;
    if (line.id)
      record.push_back({"id", *line.id});
    if (auto job = line.request ? check(*line.request) : line.request.error()) {
      DIECAST_TRY(run(*job, record));
    } else {
      ++refused;
      record.push_back({"error", concat("line ", line.number, ": ", job.error().message)});
      DIECAST_TRY(print(toJson(record)));
    }
  }
  if (refused != 0)
    return fail(refused, " of ", total, " prompts were refused; see \"error\" in the output");
  return ok();
}

} // namespace

Status runGenerate(Session &session) {
  GenerateCommand command(session);
  const std::optional<std::string> &path = session.arguments.promptsPath;
  return path ? command.runFile(*path) : command.runArguments();
}

} // namespace diecast::runtime
