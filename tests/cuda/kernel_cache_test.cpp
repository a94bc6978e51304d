#include "cuda/jit/kernel_cache.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <vector>

#include "../temporary_folder.h"
#include "base/os/files.h"

// The cache serves only Linux, and these tests need its users and processes.
#if defined(__linux__) && !defined(__EMSCRIPTEN__)
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tenon::cuda {
namespace {

namespace fs = std::filesystem;

constexpr uid_t nobody = 65534;

class KernelCache : public testing::Test {
 protected:
  /// Writes the one entry, and returns its path.
  fs::path fill() const {
    write_cached_kernel(folder_, "key", "image");
    return *fs::directory_iterator(folder_);
  }
  std::optional<std::string> read() const { return read_cached_kernel(folder_, "key"); }

  TemporaryFolder root_;
  fs::path folder_ = root_.path() / "kernels";
};

pid_t start_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    _exit(work() ? 0 : 1);
  }
  return child;
}

bool has_succeeded(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_F(KernelCache, GivesBackOnlyWholeEntriesOfTheSameKey) {
  const fs::path entry = fill();
  EXPECT_EQ(read(), "image");
  EXPECT_EQ(read_cached_kernel(folder_, "other key"), std::nullopt);
  for (size_t length = file_size(entry); length > 0; --length) {
    resize_file(entry, length - 1);
    EXPECT_EQ(read(), std::nullopt);
  }
}

TEST_F(KernelCache, ACorruptEntryIsPassedOverAndThenReplaced) {
  const fs::path entry = fill();
  const std::string whole = read_file(entry).value();
  for (size_t index = 0; index < whole.size(); ++index) {
    std::string corrupt = whole;
    corrupt[index] ^= 1;
    std::ofstream(entry) << corrupt;
    EXPECT_EQ(read(), std::nullopt);
  }
  fill();
  EXPECT_EQ(read(), "image");
}

TEST_F(KernelCache, AnEntryThatIsNoFileHoldsNothingUp) {
  const fs::path entry = fill();
  remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
  fill();
  EXPECT_EQ(read(), std::nullopt);
}

TEST_F(KernelCache, ProcessesNeverSeeEachOthersHalfWrittenEntries) {
  const auto write_and_read = [&](char letter) {
    for (int round = 0; round < 30; ++round) {
      write_cached_kernel(folder_, "key", std::string(50000, letter));
      const std::string image = read().value_or("");
      if (image.empty() || image != std::string(50000, image[0])) {
        return false;
      }
    }
    return true;
  };
  std::vector<pid_t> children;
  for (const char letter : std::string("abcdefgh")) {
    children.push_back(start_child([&] { return write_and_read(letter); }));
  }
  EXPECT_EQ(std::ranges::count_if(children, has_succeeded), 8);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

TEST_F(KernelCache, AReadOnlyHomeIsNoError) {
  permissions(root_.path(), fs::perms(0555));
  EXPECT_TRUE(has_succeeded(start_child([&] {
    // Nothing is read-only to root.
    const bool is_ordinary = geteuid() != 0 || setuid(nobody) == 0;
    write_cached_kernel(folder_, "key", "image");
    return is_ordinary && !read() && !exists(folder_);
  })));
  permissions(root_.path(), fs::perms::owner_all);
  write_cached_kernel(fill() / "below a file", "key", "image");
  EXPECT_EQ(read_cached_kernel(fill() / "below a file", "key"), std::nullopt);
}

TEST_F(KernelCache, IsPrivateWhateverTheUmaskAndTheFolderWere) {
  const mode_t old_mask = umask(0);
  const fs::path entry = fill();
  umask(old_mask);
  EXPECT_EQ(status(folder_).permissions(), fs::perms(0700));
  EXPECT_EQ(status(entry).permissions(), fs::perms(0600));
  permissions(folder_, fs::perms::all);
  fill();
  EXPECT_EQ(status(folder_).permissions(), fs::perms(0700));
}

TEST_F(KernelCache, AnEntryThatOthersMayWriteIsNotUsed) {
  const fs::path entry = fill();
  for (const int mode : {0660, 0606}) {
    permissions(entry, fs::perms(mode));
    EXPECT_EQ(read(), std::nullopt);
  }
  fill();
  EXPECT_EQ(read(), "image");
}

TEST_F(KernelCache, AnotherUsersIsNeitherReadNorWritten) {
  const fs::path entry = fill();
  if (geteuid() != 0 || chown(entry.c_str(), nobody, nobody) != 0) {
    GTEST_SKIP() << "only root can give a file away";
  }
  EXPECT_EQ(read(), std::nullopt);
  remove(entry);
  ASSERT_EQ(chown(folder_.c_str(), nobody, nobody), 0);
  write_cached_kernel(folder_, "key", "image");
  EXPECT_TRUE(is_empty(folder_));
}

}  // namespace
}  // namespace tenon::cuda
#endif
