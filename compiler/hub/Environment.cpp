// Reads the environment variables that steer the hub client.

#include "compiler/hub/Environment.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"

#include <algorithm>
#include <cstdlib>

namespace diecast::hub {
namespace {

using Names = std::initializer_list<const char *>;

/// The first of the variables that is set and not empty.
std::string variable(Names names, const std::string &otherwise = "") {
  for (const char *name : names)
    if (const char *value = std::getenv(name); value && *value)
      return value;
  return otherwise;
}

std::string pathVariable(Names names, const std::string &otherwise = "") {
  llvm::SmallString<256> path;
  llvm::sys::fs::expand_tilde(variable(names, otherwise), path);
  return std::string(path);
}

bool isSwitchedOn(const char *name) {
  return llvm::is_contained({"1", "ON", "YES", "TRUE"}, llvm::StringRef(variable({name})).upper());
}

long timeoutVariable(const char *name, long otherwise) {
  constexpr long day = 86'400;
  long seconds = 0;
  bool isBad = llvm::StringRef(variable({name})).getAsInteger(10, seconds);
  return isBad ? otherwise : std::clamp(seconds, 1L, day);
}

std::string readToken(const std::string &home) {
  if (isSwitchedOn("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty())
    if (auto file = llvm::MemoryBuffer::getFile(pathVariable({"HF_TOKEN_PATH"}, home + "/token")))
      token = (*file)->getBuffer().str();
  // Drops spaces, line ends and a byte-order mark, none of which a header may hold.
  std::erase_if(token, [](unsigned char byte) { return byte <= ' ' || byte > '~'; });
  return token;
}

} // namespace

Environment Environment::read() {
  std::string home =
      pathVariable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  return {
      .cacheFolder = pathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub"),
      .endpoint = llvm::StringRef(endpoint).rtrim('/').str(),
      .token = readToken(home),
      .offline = isSwitchedOn("HF_HUB_OFFLINE") || isSwitchedOn("TRANSFORMERS_OFFLINE"),
      .showsProgress = llvm::sys::Process::StandardErrIsDisplayed() &&
                       !isSwitchedOn("HF_HUB_DISABLE_PROGRESS_BARS"),
      .metadataTimeout = timeoutVariable("HF_HUB_ETAG_TIMEOUT", 10),
      .downloadTimeout = timeoutVariable("HF_HUB_DOWNLOAD_TIMEOUT", 30),
      .certificateFile = pathVariable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
      .certificateFolder = pathVariable({"SSL_CERT_DIR"}),
      .httpProxy = variable({"http_proxy", "HTTP_PROXY"}),
  };
}

} // namespace diecast::hub
