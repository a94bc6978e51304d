#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "base/error.h"
#include "base/text.h"

namespace tenon {
namespace {

[[noreturn]] void fail_to_open(const std::filesystem::path& path, const std::string& reason) {
  fail(ErrorCode::no_such_file, "cannot open {}: {}", in_quotes(path.string()), reason);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) {
    fail_to_open(path, std::generic_category().message(errno));
  }
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(file);
    fail_to_open(path, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  const auto size = static_cast<size_t>(status.st_size);
  void* start = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int mapping_error = errno;
  close(file);
  if (start == MAP_FAILED) {
    fail_to_open(path, std::generic_category().message(mapping_error));
  }
  bytes_ = {static_cast<const char*>(start), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) {
    munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }
}

void MappedFile::release(std::string_view part) const {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes_.data());
  if (reinterpret_cast<std::uintptr_t>(part.data()) - start >= bytes_.size()) {
    return;
  }
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = static_cast<size_t>(part.data() - bytes_.data()) % page;
  madvise(const_cast<char*>(part.data() - lead), lead + part.size(), MADV_DONTNEED);
}

}  // namespace tenon
