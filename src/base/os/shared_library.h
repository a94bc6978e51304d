#pragma once

#include <string>
#include <vector>

namespace tenon {

/// A library loaded at run time. It stays loaded for the life of the process.
class SharedLibrary {
 public:
  /// Loads the first candidate (a file name or a path) that can be loaded. "" is the program
  /// itself.
  explicit SharedLibrary(const std::vector<std::string>& candidates);

  bool is_loaded() const { return handle_ != nullptr; }

  /// Where the library was found, or "" if it was not.
  const std::string& path() const { return path_; }

  /// What the loader said about each candidate that failed.
  const std::vector<std::string>& failures() const { return failures_; }

  /// The loader's own.
  void* handle() const { return handle_; }
  /// Null if the library lacks it.
  void* symbol(const char* name) const;

  /// Both throw if the library lacks it.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }
  template <typename Function>
  void bind(Function*& target, const char* name) const {
    target = function<Function>(name);
  }

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
  std::vector<std::string> failures_;
};

}  // namespace tenon
