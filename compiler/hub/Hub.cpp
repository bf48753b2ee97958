// Decides which files of a model to fetch, and explains what the hub answers. It asks for files
// by name, since mirrors do not always serve a listing. Only the names of GGUF files need one.

#include "compiler/hub/Hub.h"

#include "compiler/hub/Backoff.h"
#include "compiler/hub/Cache.h"
#include "compiler/hub/GgufNames.h"
#include "compiler/hub/ModelFiles.h"
#include "compiler/import/Adapter.h"
#include "compiler/import/Settings.h"
#include "compiler/support/Failure.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <set>

namespace diecast::hub {
namespace {

using llvm::StringRef;

constexpr const char *configFile = "config.json";
constexpr const char *weightsFile = "model.safetensors";
constexpr const char *indexFile = "model.safetensors.index.json";

/// Safe as one part of a path or an address.
bool isPlainWord(StringRef text) {
  return !text.empty() && text.size() <= 128 && !text.starts_with('.') &&
         llvm::all_of(text, [](char character) {
           return llvm::isAlnum(character) || StringRef("-_.").contains(character);
         });
}

bool isFound(const Response &response) { return response.failure.empty() && response.status < 400; }

class Repository {
public:
  explicit Repository(Snapshot start)
      : snapshot(std::move(start)), client(environment),
        cache(environment.cacheFolder, snapshot.name) {}

  /// `description` is the file that says what the repository holds: `configFile` or
  /// `adapterConfigFile`.
  llvm::Expected<Snapshot> fetchConfiguration(const std::string &revision,
                                              const std::string &description) {
    DIECAST_CHECK(resolve(revision, description));
    snapshot.folder = cache.snapshotFolder(snapshot.commit);
    DIECAST_CHECK(require(description));
    if (description == adapterConfigFile)
      DIECAST_CHECK(require(adapterWeightsFile));
    for (const std::string &file : listUnknownFiles())
      DIECAST_CHECK(fetch(file).takeError());
    if (std::vector<std::string> unknown = listUnknownFiles(); snapshot.offline && !unknown.empty())
      printNote("going on without {0}, which the model may have but the cache does not",
                llvm::join(unknown, ", "));
    // Last, so that an interrupted run leaves the revision at a snapshot that is whole.
    cache.rememberCommit(revision, snapshot.commit);
    return snapshot;
  }

  llvm::Error fetchWeights() {
    auto single = fetch(weightsFile);
    if (!single || *single)
      return single.takeError();
    auto sharded = fetch(indexFile);
    if (!sharded)
      return sharded.takeError();
    if (!*sharded)
      return explainMissingWeights();

    std::set<std::string> shards;
    DIECAST_CHECK(listShards().moveInto(shards));
    for (const std::string &shard : shards)
      DIECAST_CHECK(require(shard));
    return llvm::Error::success();
  }

  llvm::Expected<std::string> fetchGguf(const std::string &revision, StringRef quant) {
    std::optional<std::string> cached = findCachedGguf(snapshot.name, quant, revision);
    std::vector<std::string> all, chosen;
    snapshot.offline = environment.offline;
    if (llvm::Error failed = snapshot.offline
                                 ? notCached(quant)
                                 : listFiles(revision, cached.has_value()).moveInto(all)) {
      if (!cached)
        return failed;
      std::string reason = llvm::toString(std::move(failed));
      if (!snapshot.offline)
        printNote("using the cached copy of {0}: {1}", snapshot.name, reason);
      return *cached;
    }
    DIECAST_CHECK(chooseGgufFiles(snapshot.name, all, quant).moveInto(chosen));
    for (const std::string &file : chosen)
      DIECAST_CHECK(require(file));
    cache.rememberCommit(revision, snapshot.commit);
    return cache.snapshotFolder(snapshot.commit) + "/" + chosen.front();
  }

  llvm::Error confirmWeights() {
    if (snapshot.offline)
      return llvm::Error::success();
    for (const char *file : {weightsFile, indexFile})
      if (Response response = ask(snapshot.commit, file); response.status != 404)
        return isFound(response) ? llvm::Error::success() : explain(response, snapshot.commit);
    return explainMissingWeights();
  }

private:
  std::string page() const { return environment.endpoint + "/" + snapshot.name; }

  std::string urlOf(StringRef revision, StringRef file) const {
    return page() + "/resolve/" + escapeUrl(revision) + "/" + escapeUrl(file, "/");
  }

  Response ask(StringRef revision, StringRef file) {
    for (Backoff backoff;;) {
      Response response = client.head(urlOf(revision, file), backoff.retries());
      if (!backoff.waitAfter(response, file))
        return response;
    }
  }

  /// It finds the commit too.
  llvm::Expected<std::vector<std::string>> listFiles(StringRef revision, bool isCached) {
    constexpr size_t largestListing = 16 << 20;
    std::string url = environment.endpoint + "/api/models/" + snapshot.name + "/revision/" +
                      escapeUrl(revision),
                text;
    Response response;
    for (Backoff backoff; true; text.clear()) {
      response = client.get(url, 0, [&](uint64_t, StringRef bytes) {
        return text.append(bytes).size() <= largestListing;
      });
      // With a copy to fall back on, one try is enough.
      if (isCached || !backoff.waitAfter(response, "the list of files"))
        break;
    }
    llvm::json::Object listing =
        llvm::expectedToOptional(parseJsonObject(text, url)).value_or(llvm::json::Object());
    snapshot.commit = listing.getString("sha").value_or("");
    const llvm::json::Array *entries = listing.getArray("siblings");
    if (!isFound(response) || !isHash(snapshot.commit, 40) || !entries)
      return explain(response, revision);
    std::vector<std::string> files;
    for (const llvm::json::Value &entry : *entries)
      if (const llvm::json::Object *file = entry.getAsObject())
        files.emplace_back(file->getString("rfilename").value_or(""));
    return files;
  }

  /// The small files that are neither in the cache nor known to be absent from the commit.
  std::vector<std::string> listUnknownFiles() const {
    std::vector<std::string> unknown;
    for (const char *file : llvm::concat<const char *const>(tokenizerFiles, settingsFiles))
      if (!cache.has(snapshot.commit, file) && !cache.knowsAbsent(snapshot.commit, file))
        unknown.emplace_back(file);
    return unknown;
  }

  llvm::Expected<std::set<std::string>> listShards() const {
    auto index = Settings::read(cache.snapshotFolder(snapshot.commit) + "/" + indexFile);
    if (!index)
      return index.takeError();
    Settings shardOfTensor = index->section("weight_map");
    std::set<std::string> shards;
    for (const std::string &tensor : shardOfTensor.keys()) {
      std::string shard = shardOfTensor.text(tensor).value_or("");
      if (!staysInside(shard))
        shardOfTensor.refuse(tensor, "it must name a file in the model's folder");
      shards.insert(shard);
    }
    DIECAST_CHECK(index->takeError());
    return shards;
  }

  bool hasCachedWeights() const {
    auto isCached = [&](const std::string &file) { return cache.has(snapshot.commit, file); };
    if (isCached(weightsFile))
      return true;
    auto shards = llvm::expectedToOptional(listShards());
    return shards && llvm::all_of(*shards, isCached);
  }

  /// Finds the commit. All later requests name that, so a push in between cannot mix two versions.
  llvm::Error resolve(const std::string &revision, const std::string &description) {
    snapshot.commit = cache.findCommit(revision);
    bool cached = !snapshot.commit.empty() && cache.has(snapshot.commit, description);
    snapshot.offline = environment.offline;
    if (snapshot.offline)
      return cached
                 ? llvm::Error::success()
                 : makeError("revision {0} of {1} is not in the cache at {2}, and HF_HUB_OFFLINE "
                             "is set; unset it to download the model",
                             revision, snapshot.name, environment.cacheFolder);

    // With a whole copy to fall back on, one try is enough.
    bool isWhole = cached && listUnknownFiles().empty() &&
                   (description == adapterConfigFile || hasCachedWeights());
    Response response =
        isWhole ? client.head(urlOf(revision, description)) : ask(revision, description);
    std::string commit = response.headers.lookup("x-repo-commit");
    if (isFound(response) && isHash(commit, 40)) {
      snapshot.commit = commit;
      return llvm::Error::success();
    }
    bool lacksFile = response.headers.lookup("x-error-code") == "EntryNotFound";
    if (lacksFile && description == adapterConfigFile)
      return makeError("{0} has no {1}, so it is no adapter; check --adapter", snapshot.name,
                       adapterConfigFile);
    if (lacksFile ||
        (response.status == 404 && !cached && isFound(ask(revision, adapterConfigFile))))
      return explainMissingConfig(revision);
    llvm::Error refusal = explain(response, revision);
    if (!cached)
      return refusal;
    printNote("using the cached copy of {0}: {1}", snapshot.name,
              llvm::toString(std::move(refusal)));
    snapshot.offline = true;
    return llvm::Error::success();
  }

  /// False if the model has no such file or, offline, the cache has none.
  llvm::Expected<bool> fetch(const std::string &name) {
    if (cache.has(snapshot.commit, name))
      return true;
    if (snapshot.offline || cache.knowsAbsent(snapshot.commit, name))
      return false;

    Response response = ask(snapshot.commit, name);
    const auto &headers = response.headers;
    std::string code = headers.lookup("x-error-code");
    // A mirror's bare 404 may not last, so only the hub's own word goes into the cache.
    if (code == "EntryNotFound")
      cache.rememberAbsent(snapshot.commit, name);
    if (code == "EntryNotFound" || (response.status == 404 && code.empty()))
      return false;

    auto describedBy = [&](StringRef linked, StringRef plain) {
      return headers.lookup(headers.contains(linked) ? linked : plain);
    };
    std::string etag = describedBy("x-linked-etag", "etag");
    RemoteFile file = {name, urlOf(snapshot.commit, name),
                       StringRef(etag).substr(etag.starts_with("W/") ? 2 : 0).trim('"').str(),
                       std::nullopt};
    if (!isFound(response) || !isPlainWord(file.etag))
      return explain(response, snapshot.commit);
    if (uint64_t size = 0;
        llvm::to_integer(describedBy("x-linked-size", "content-length"), size, 10))
      file.size = size;
    DIECAST_CHECK(cache.add(snapshot.commit, file, [&](const std::string &path) {
      return download(client, file, path, environment.showsProgress);
    }));
    return true;
  }

  llvm::Error require(const std::string &name) {
    auto found = fetch(name);
    if (!found || *found)
      return found.takeError();
    if (snapshot.offline)
      return notCached(name);
    return makeError("{0} lacks {1} at commit {2}; try another --revision", snapshot.name, name,
                     snapshot.commit);
  }

  llvm::Error notCached(StringRef what) const {
    return makeError("the cached copy of {0} lacks {1}; run again when the hub is in reach and "
                     "HF_HUB_OFFLINE is unset",
                     snapshot.name, what);
  }

  llvm::Error explain(const Response &response, StringRef revision) const {
    const std::string &name = snapshot.name;
    std::string code = response.headers.lookup("x-error-code");
    StringRef tokenAdvice = environment.token.empty() ? "set HF_TOKEN to your access token"
                                                      : "check that your access token can read it";
    if (response.failure.empty() && response.status == 429)
      return makeError("{0} limits the rate of requests for {1} ({2}); try again later{3}",
                       environment.endpoint, name, response.describe(),
                       environment.token.empty() ? ", or set HF_TOKEN to your access token" : "");
    if (response.failure.empty() && response.isTransient())
      return makeError("{0} cannot serve {1} just now ({2}); try again later", environment.endpoint,
                       name, response.describe());
    if (!response.failure.empty())
      return makeError("cannot reach {0} for {1} ({2}); check the network, and the HF_ENDPOINT, "
                       "HTTPS_PROXY and SSL_CERT_FILE variables",
                       environment.endpoint, name, response.describe());
    if (code == "GatedRepo")
      return makeError("{0} is gated; ask for access at {1} and {2}", name, page(), tokenAdvice);
    if (code == "RevisionNotFound")
      return makeError("{0} has no revision '{1}'; pass a branch, tag or commit to --revision",
                       name, revision);
    if (llvm::is_contained({401, 403, 404}, response.status))
      return makeError("{0} is neither a folder nor a model that {1} serves at revision {2} ({3}); "
                       "check the spelling and, if the model is private, {4}",
                       name, environment.endpoint, revision, response.describe(), tokenAdvice);
    return makeError(
        "{0} does not answer as a model hub does ({1}); check HF_ENDPOINT and any proxy",
        environment.endpoint, isFound(response) ? "no valid commit or ETag" : response.describe());
  }

  llvm::Error explainMissingConfig(StringRef revision) {
    if (isFound(ask(revision, adapterConfigFile)))
      return makeError(
          "{0} is a LoRA adapter, not a whole model; compile its base model with --adapter {0}",
          snapshot.name);
    return makeError("{0} has no config.json, so it is no transformers model; if it holds GGUF "
                     "files, name one by its type, as in {0}:Q4_K_M",
                     snapshot.name);
  }

  llvm::Error explainMissingWeights() {
    if (snapshot.offline)
      return notCached("its weights");
    for (const char *file : {"pytorch_model.bin", "pytorch_model.bin.index.json"})
      if (isFound(ask(snapshot.commit, file)))
        return makeError("{0} has {1} but no safetensors weights; load it with transformers, call "
                         "save_pretrained and compile the saved folder",
                         snapshot.name, file);
    return makeError("{0} has neither {1} nor {2}; download an ONNX model and name its .onnx "
                     "file, or name a GGUF file by its type, as in {0}:Q4_K_M",
                     snapshot.name, weightsFile, indexFile);
  }

  Snapshot snapshot;
  Environment environment = Environment::read();
  HttpClient client;
  Cache cache;
};

} // namespace

bool isModelName(StringRef text) {
  // "--" joins the parts of a name in the cache, so the hub forbids it.
  return text.count('/') <= 1 && !text.contains("--") &&
         llvm::all_of(llvm::split(text, '/'), isPlainWord);
}

/// Returns the revision to ask for.
static llvm::Expected<std::string> checkNames(StringRef name, StringRef revision) {
  if (!isModelName(name))
    return makeError("'{0}' is no hub name; those look like HuggingFaceTB/SmolLM2-135M-Instruct",
                     name);
  if (!revision.empty() && !staysInside(revision))
    return makeError("'{0}' is no revision; pass a branch, tag or commit to --revision", revision);
  return revision.empty() ? "main" : revision.str();
}

llvm::Expected<Snapshot> fetchConfiguration(StringRef name, StringRef revision) {
  auto checked = checkNames(name, revision);
  return checked ? Repository({name.str()}).fetchConfiguration(*checked, configFile)
                 : checked.takeError();
}

llvm::Expected<Snapshot> fetchAdapter(StringRef name) {
  auto checked = checkNames(name, "");
  return checked ? Repository({name.str()}).fetchConfiguration(*checked, adapterConfigFile)
                 : checked.takeError();
}

llvm::Expected<std::string> fetchGguf(StringRef name, StringRef quant, StringRef revision) {
  auto checked = checkNames(name, revision);
  return checked ? Repository({name.str()}).fetchGguf(*checked, quant) : checked.takeError();
}

std::optional<std::string> findCachedGguf(StringRef name, StringRef quant, StringRef revision) {
  std::optional<Snapshot> snapshot = findCached(name, revision);
  if (!snapshot)
    return std::nullopt;
  std::vector<std::string> files;
  std::error_code failed;
  for (llvm::sys::fs::recursive_directory_iterator entry(snapshot->folder, failed), end;
       !failed && entry != end; entry.increment(failed))
    files.push_back(entry->path().substr(snapshot->folder.size() + 1));
  auto chosen = llvm::expectedToOptional(chooseGgufFiles(name, files, quant));
  return chosen ? std::optional(snapshot->folder + "/" + chosen->front()) : std::nullopt;
}

std::optional<Snapshot> findCached(StringRef name, StringRef revision) {
  if (revision.empty())
    revision = "main";
  if (!isModelName(name) || !staysInside(revision))
    return std::nullopt;
  Cache cache(Environment::read().cacheFolder, name);
  std::string commit = cache.findCommit(revision.str());
  if (commit.empty())
    return std::nullopt;
  return Snapshot{name.str(), commit, cache.snapshotFolder(commit), true};
}

llvm::Error fetchWeights(const Snapshot &snapshot) { return Repository(snapshot).fetchWeights(); }

llvm::Error confirmWeights(const Snapshot &snapshot) {
  return Repository(snapshot).confirmWeights();
}

} // namespace diecast::hub
