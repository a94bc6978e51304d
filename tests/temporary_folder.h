#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>

namespace tenon {

/// An empty folder for the running test, removed afterwards.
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
  std::filesystem::path path_ = testing::TempDir() + "tenon-test-" + std::to_string(getpid());
};

}  // namespace tenon
