#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tenon {

SharedLibrary::SharedLibrary(const std::vector<std::string>& candidates) {
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      path_ = candidate;
      return;
    }
    failures_.emplace_back(dlerror());
  }
}

void* SharedLibrary::symbol(const char* name) const {
  return dlsym(handle_, name);
}

void* SharedLibrary::find(const char* name) const {
  void* found = symbol(name);
  if (found == nullptr) {
    fail(ErrorCode::device_unavailable, "{} lacks {}; it is too old", path_, name);
  }
  return found;
}

}  // namespace tenon
