// The system's calls on Linux, Android, macOS and Emscripten.

#ifndef _WIN32

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <limits>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "base/os/system.h"

namespace tenon::os {
namespace {

#ifdef __EMSCRIPTEN__
/// WebAssembly's memory is one array. Its mmap() is malloc() with a copy, and it loads no library.
constexpr bool is_web = true;
#else
constexpr bool is_web = false;
#endif

[[noreturn]] void throw_reason(int error) {
  throw std::runtime_error(std::generic_category().message(error));
}

}  // namespace

std::shared_ptr<void> allocate_pages(std::size_t bytes) {
  if (is_web) {
    return nullptr;
  }
  // Map one huge page too many, to have a start on a boundary. What is never touched costs nothing.
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  const std::size_t mapped_bytes = bytes + huge_page;
  void* mapping =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return nullptr;
  }
  void* block = mapping;
  std::size_t capacity = mapped_bytes;
  std::align(huge_page, bytes, block, capacity);
#ifdef __linux__
  madvise(block, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return {block, [mapping, mapped_bytes](void*) { munmap(mapping, mapped_bytes); }};
}

void keep_until_thread_ends(std::shared_ptr<void> block) {
  thread_local std::vector<std::shared_ptr<void>> blocks;
  blocks.push_back(std::move(block));
}

std::string_view map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) {
    throw_reason(errno);
  }
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(file);
    throw std::runtime_error(S_ISDIR(status.st_mode) ? "it is a folder"
                                                     : "it is not a regular file");
  }
  if (status.st_size > std::numeric_limits<std::ptrdiff_t>::max()) {
    close(file);
    throw_reason(EFBIG);
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  void* start = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int mapping_error = errno;
  close(file);
  if (start == MAP_FAILED) {
    throw_reason(mapping_error);
  }
  return {static_cast<const char*>(start), size};
}

void unmap_file(std::string_view bytes) {
  if (!bytes.empty()) {
    munmap(const_cast<char*>(bytes.data()), bytes.size());
  }
}

void drop_pages([[maybe_unused]] std::string_view part) {
#ifndef __EMSCRIPTEN__
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(part.data()) % page;
  madvise(const_cast<char*>(part.data() - lead), lead + part.size(), MADV_DONTNEED);
#endif
}

std::FILE* open_to_read(const std::filesystem::path& path) {
  return std::fopen(path.c_str(), "rb");
}

std::FILE* open_trusted_to_read(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
  if (file < 0) {
    return nullptr;
  }
  struct stat status{};
  const bool is_trusted = fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                          (status.st_uid == geteuid() || status.st_uid == 0) &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  std::FILE* stream = is_trusted ? fdopen(file, "rb") : nullptr;
  if (stream == nullptr) {
    close(file);
    errno = EACCES;
  }
  return stream;
}

bool make_private_folder(const std::filesystem::path& path) {
  mkdir(path.c_str(), S_IRWXU);
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    errno = EACCES;
    return false;
  }
  return (status.st_mode & (S_IRWXG | S_IRWXO)) == 0 ||
         chmod(path.c_str(), status.st_mode & S_IRWXU) == 0;
}

int create_file(const std::filesystem::path& path) {
  return open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
}

std::filesystem::path descriptor_path(int file) {
  return "/proc/self/fd/" + std::to_string(file);
}

int create_unnamed_file([[maybe_unused]] const std::filesystem::path& folder) {
  // Android has them too, but lets no app link them into a folder.
#if defined(__linux__) && !defined(__ANDROID__)
  const int file =
      open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (file < 0 || access(descriptor_path(file).c_str(), F_OK) == 0) {
    return file;
  }
  close(file);
#endif
  errno = ENOTSUP;
  return -1;
}

bool name_file(int file, const std::filesystem::path& path) {
  const std::string unnamed = descriptor_path(file);
  return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void set_permissions(int file, std::filesystem::perms permissions) {
  fchmod(file, static_cast<mode_t>(permissions & std::filesystem::perms::all));
}

bool copy_ownership(int file, const std::filesystem::path& other) {
  struct stat status{};
  return stat(other.c_str(), &status) == 0 &&
         (fchown(file, status.st_uid, status.st_gid) == 0 ||
          fchown(file, static_cast<uid_t>(-1), status.st_gid) == 0);
}

bool write_all(int file, std::string_view bytes) {
  // macOS refuses 2 GB at once.
  constexpr std::size_t most = std::size_t{1} << 30;
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), std::min(bytes.size(), most));
    if (written < 0 && errno != EINTR) {
      return false;
    }
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

bool flush_file(int file) {
#ifdef __APPLE__
  // There, fsync() leaves the data in the drive's own cache.
  if (fcntl(file, F_FULLFSYNC) == 0) {
    return true;
  }
#endif
  return fsync(file) == 0 || errno == EINVAL;
}

bool close_file(int file) {
  return close(file) == 0;
}

std::error_code replace_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  rename(from, to, error);
  return error;
}

void* load_library(const std::string& name) {
  if (is_web) {
    throw std::runtime_error("WebAssembly loads no libraries");
  }
  void* library = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw std::runtime_error(dlerror());
  }
  return library;
}

void* find_symbol(void* library, const char* name) {
  return is_web ? nullptr : dlsym(library, name);
}

bool is_running(std::int64_t process) {
  // Signal 0 only asks.
  return process > 0 && (kill(static_cast<pid_t>(process), 0) == 0 || errno == EPERM);
}

std::int64_t process_id() {
  return getpid();
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void call_in_forked_child(void (*function)()) {
  pthread_atfork(nullptr, nullptr, function);
}

void call_around_fork(void (*before)(), void (*after)()) {
  pthread_atfork(before, after, after);
}

std::int64_t rough_milliseconds() {
  timespec now{};
#ifdef __linux__
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return std::int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1000000;
}

std::string processor_name() {
  std::array<char, 256> line{};
#ifdef __APPLE__
  std::size_t size = line.size() - 1;
  sysctlbyname("machdep.cpu.brand_string", line.data(), &size, nullptr, 0);
  return line.data();
#else
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(open_to_read("/proc/cpuinfo"),
                                                             std::fclose);
  while (file && std::fgets(line.data(), line.size(), file.get()) != nullptr) {
    const std::string_view text = line.data();
    const std::size_t colon = text.find(": ");
    // The first is x86's word for it, and the second is POWER's.
    if ((text.starts_with("model name") || text.starts_with("cpu\t")) &&
        colon != std::string_view::npos) {
      return std::string(text.substr(colon + 2, text.find('\n') - colon - 2));
    }
  }
  return "";
#endif
}

int allowed_cores() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) {
    return CPU_COUNT(&mask);
  }
#endif
  return 0;
}

bool request_tiles() {
#if defined(__linux__) && defined(__x86_64__)
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

bool has_arm_dot_product() {
#if defined(__linux__) && defined(__aarch64__)
  // HWCAP_ASIMDDP, which older headers lack.
  constexpr unsigned long dot_product = 1UL << 20;
  return (getauxval(AT_HWCAP) & dot_product) != 0;
#elif defined(__APPLE__) && defined(__aarch64__)
  int answer = 0;
  std::size_t size = sizeof answer;
  sysctlbyname("hw.optional.arm.FEAT_DotProd", &answer, &size, nullptr, 0);
  return answer != 0;
#else
  return false;
#endif
}

}  // namespace tenon::os

#endif
