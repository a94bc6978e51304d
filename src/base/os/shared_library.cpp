#include "base/os/shared_library.h"

#include <stdexcept>

#include "base/error.h"
#include "base/os/system.h"

namespace tenon {

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates) {
  for (const std::string& candidate : candidates) {
    try {
      handle_ = os::load_library(candidate);
      path_ = candidate;
      return;
    } catch (const std::runtime_error& reason) {
      failures_.emplace_back(reason.what());
    }
  }
}

void* SharedLibrary::symbol(const char* name) const {
  return os::find_symbol(handle_, name);
}

void* SharedLibrary::find(const char* name) const {
  void* found = symbol(name);
  if (found == nullptr) {
    fail(ErrorCode::device_unavailable, "{} lacks {}; it is too old", path_, name);
  }
  return found;
}

}  // namespace tenon
