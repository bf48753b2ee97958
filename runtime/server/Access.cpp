// A page can reach a server in two ways. From its own site it sends a foreign Origin. If it points
// its own name at the server's address (DNS rebinding), it sends that name as the Host.
#include "runtime/server/Access.h"

#include "runtime/support/HostName.h"
#include "runtime/support/Text.h"

#include <arpa/inet.h>
#include <ranges>

namespace diecast::server {
namespace {

bool isAddress(const std::string &name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

bool isLoopback(const std::string &name) {
  if (isAddress(name))
    return name.starts_with("127.") || name.starts_with("::ffff:127.") || name == "::1";
  return name == "localhost" || name.ends_with(".localhost");
}

bool allows(const std::vector<std::string> &list, const std::string &entry) {
  return std::ranges::count(list, entry) != 0 || std::ranges::count(list, "*") != 0;
}

/// Its time does not depend on how much of the key is right.
bool isSameKey(std::string_view key, std::string_view given) {
  if (key.size() != given.size())
    return false;
  volatile int difference = 0;
  for (size_t index = 0; index < key.size(); ++index)
    difference = difference | (key[index] ^ given[index]);
  return difference == 0;
}

} // namespace

Access::Access(AccessOptions given) : options(std::move(given)) {
  if (options.keys.empty())
    return;
  // The whole is a key too, so one that has a comma in it works, and commas alone open nothing.
  keys.emplace_back(options.keys);
  constexpr std::string_view blanks = " \t\r\n";
  for (auto part : std::views::split(options.keys, ',')) {
    std::string_view key(part.begin(), part.end());
    if (size_t first = key.find_first_not_of(blanks); first != std::string_view::npos)
      keys.emplace_back(key.substr(first, key.find_last_not_of(blanks) + 1 - first));
  }
}

bool Access::isOnLoopback() const { return isLoopback(options.address); }

std::optional<std::string> Access::identify(const HttpRequest &request) const {
  constexpr std::string_view scheme = "bearer ";
  if (!needsKey())
    return std::string(request.peerAddress);
  bool isBearer = lowerCase(request.authorization.substr(0, scheme.size())) == scheme;
  std::string_view bearer = isBearer ? request.authorization.substr(scheme.size()) : "";
  for (size_t index = 0; index < keys.size(); ++index)
    if (isSameKey(keys[index], bearer) || isSameKey(keys[index], request.apiKey))
      return concat("key ", index);
  return std::nullopt;
}

/// An address cannot be rebound. Only a server off loopback has others than its own.
bool Access::isKnownHost(std::string_view host) const {
  std::string name = nameOfHost(host);
  return isLoopback(name) || name == "0.0.0.0" || name == lowerCase(options.hostName) ||
         (isAddress(name) && !isOnLoopback()) || allows(options.hosts, name);
}

bool Access::isAllowedOrigin(const HttpRequest &request) const {
  std::string origin = lowerCase(request.origin);
  std::string host = lowerCase(request.host);
  // Behind a proxy, a page may have the server's own origin. One that is rebound has no key.
  if (origin == "http://" + host || origin == "https://" + host)
    if (needsKey() || isKnownHost(host))
      return true;
  for (const char *name : {"localhost", "127.0.0.1"})
    if (options.address == "127.0.0.1" && origin == concat("http://", name, ":", options.port))
      return true;
  return allows(options.origins, origin);
}

Status Access::checkBrowser(const HttpRequest &request) const {
  bool checksHosts = (isOnLoopback() && !needsKey()) || !options.hosts.empty();
  if (checksHosts && !request.host.empty() && !isKnownHost(request.host)) {
    std::string name = nameOfHost(request.host).substr(0, 200);
    return fail("the Host '", name, "' is not served; start the server with --allow-host ", name);
  }
  if (std::string_view origin = request.origin.substr(0, 200);
      !origin.empty() && !isAllowedOrigin(request))
    return fail("the Origin '", origin, "' is not served; start the server with --allow-origin ",
                origin);
  return ok();
}

HttpHeaders Access::corsHeaders(const HttpRequest &request) const {
  HttpHeaders headers;
  if (!options.origins.empty())
    headers.emplace_back("Vary", "Origin");
  if (request.origin.empty() || !isAllowedOrigin(request))
    return headers;
  headers.emplace_back("Access-Control-Allow-Origin", request.origin);
  if (!isPreflight(request)) {
    headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
    return headers;
  }
  headers.emplace_back("Access-Control-Allow-Methods", "GET, POST");
  // Client libraries add headers of their own, which the server ignores.
  if (!request.preflightHeaders.empty())
    headers.emplace_back("Access-Control-Allow-Headers", request.preflightHeaders);
  headers.emplace_back("Access-Control-Allow-Private-Network", "true");
  headers.emplace_back("Access-Control-Max-Age", "600");
  return headers;
}

bool isPreflight(const HttpRequest &request) {
  return request.method == "OPTIONS" && !request.origin.empty() && !request.preflightMethod.empty();
}

} // namespace diecast::server
