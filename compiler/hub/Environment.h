// The environment variables that steer the hub client, read as huggingface_hub reads them.
#pragma once

#include <string>

namespace diecast::hub {

struct Environment {
  static Environment read();

  std::string cacheFolder;
  /// With no slash at the end.
  std::string endpoint;
  std::string token;
  bool offline = false;
  bool showsProgress = false;
  /// The seconds of silence after which a request fails.
  long metadataTimeout = 0;
  long downloadTimeout = 0;
  /// Empty for libcurl's default.
  std::string certificateFile;
  std::string certificateFolder;
  /// libcurl reads all the proxy variables by itself, except for HTTP_PROXY in capitals.
  std::string httpProxy;
};

} // namespace diecast::hub
