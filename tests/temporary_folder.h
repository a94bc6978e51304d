#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

#include "base/os/files.h"
#include "base/os/system.h"

namespace tenon {

/// An empty folder for the running test, removed afterwards. No code page has all of its name.
class TemporaryFolder {
 public:
  TemporaryFolder() { std::filesystem::create_directories(path_); }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_ =
      std::filesystem::path(testing::TempDir()) /
      path_from_utf8("tenon-tëst-模型-🪚-" + std::to_string(os::process_id()));
};

}  // namespace tenon
