// The system's calls on Windows. All take wide characters, so no name depends on a code page.

#ifdef _WIN32

#include <direct.h>
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#include <windows.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <stdexcept>
#include <vector>

#include "base/os/system.h"

namespace tenon::os {
namespace {

using Handle = std::unique_ptr<void, decltype(&CloseHandle)>;

std::wstring widen(std::string_view text) {
  const auto size = static_cast<int>(text.size());
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrow(std::wstring_view wide) {
  const auto size = static_cast<int>(wide.size());
  std::string text(3 * wide.size(), '\0');
  text.resize(
      WideCharToMultiByte(CP_UTF8, 0, wide.data(), size, text.data(), 3 * size, nullptr, nullptr));
  return text;
}

std::string last_error() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> message{};
  FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0,
                 message.data(), message.size(), nullptr);
  const std::string text = narrow(message.data());
  return text.empty() ? "error " + std::to_string(code)
                      : text.substr(0, text.find_last_not_of(". \r\n") + 1);
}

bool is_writable_file(const std::filesystem::path& path) {
  // The answer for a missing file has every bit set.
  const DWORD attributes = GetFileAttributesW(path.c_str());
  return (attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY)) == 0;
}

void delete_when_unused(const std::wstring& path) {
  void* file = CreateFileW(path.c_str(), DELETE, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                           OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE, nullptr);
  if (file != INVALID_HANDLE_VALUE) {
    CloseHandle(file);
  }
}

/// The pool's workers run this library's code until the process ends, so it is never unloaded.
[[maybe_unused]] const bool is_pinned = [] {
  HMODULE self = nullptr;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                            reinterpret_cast<const wchar_t*>(&last_error), &self) != 0;
}();

}  // namespace

std::shared_ptr<void> allocate_pages(std::size_t bytes) {
  // Large pages need a privilege that few accounts have.
  void* block = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (block == nullptr) {
    return nullptr;
  }
  return {block, [](void* start) { VirtualFree(start, 0, MEM_RELEASE); }};
}

void keep_until_thread_ends(std::shared_ptr<void> block) {
  using Blocks = std::vector<std::shared_ptr<void>>;
  static const DWORD slot = FlsAlloc([](void* blocks) { delete static_cast<Blocks*>(blocks); });
  auto* blocks = static_cast<Blocks*>(FlsGetValue(slot));
  if (blocks == nullptr) {
    blocks = new Blocks;
    FlsSetValue(slot, blocks);
  }
  blocks->push_back(std::move(block));
}

std::string_view map_file(const std::filesystem::path& path) {
  void* opened = CreateFileW(path.c_str(), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE,
                             nullptr, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (opened == INVALID_HANDLE_VALUE) {
    const std::string reason = last_error();
    std::error_code ignored;
    throw std::runtime_error(is_directory(path, ignored) ? "it is a folder" : reason);
  }
  const Handle file(opened, CloseHandle);
  LARGE_INTEGER size{};
  if (GetFileType(opened) != FILE_TYPE_DISK || GetFileSizeEx(opened, &size) == 0) {
    throw std::runtime_error("it is not a regular file");
  }
  if (size.QuadPart == 0) {
    return {};
  }
  const Handle mapping(CreateFileMappingW(opened, nullptr, PAGE_READONLY, 0, 0, nullptr),
                       CloseHandle);
  const void* start = mapping ? MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, 0) : nullptr;
  if (start == nullptr) {
    throw std::runtime_error(last_error());
  }
  return {static_cast<const char*>(start), static_cast<std::size_t>(size.QuadPart)};
}

void unmap_file(std::string_view bytes) {
  if (!bytes.empty()) {
    UnmapViewOfFile(bytes.data());
  }
}

void drop_pages(std::string_view part) {
  // Unlocking pages that are not locked takes them out of the working set.
  VirtualUnlock(const_cast<char*>(part.data()), part.size());
}

std::FILE* open_to_read(const std::filesystem::path& path) {
  return _wfopen(path.c_str(), L"rb");
}

// What lies in a user's profile is private by inheritance.
std::FILE* open_trusted_to_read(const std::filesystem::path& path) {
  return open_to_read(path);
}

bool make_private_folder(const std::filesystem::path& path) {
  return _wmkdir(path.c_str()) == 0 || errno == EEXIST;
}

int create_file(const std::filesystem::path& path) {
  return _wopen(path.c_str(), _O_CREAT | _O_EXCL | _O_WRONLY | _O_BINARY | _O_NOINHERIT,
                _S_IREAD | _S_IWRITE);
}

int create_unnamed_file(const std::filesystem::path& /*folder*/) {
  errno = ENOTSUP;
  return -1;
}

bool name_file(int /*file*/, const std::filesystem::path& /*path*/) {
  errno = ENOTSUP;
  return false;
}

std::filesystem::path descriptor_path(int /*file*/) {
  return {};
}

void set_permissions(int /*file*/, std::filesystem::perms /*permissions*/) {
  // A new file takes its rights from its folder.
}

bool copy_ownership(int /*file*/, const std::filesystem::path& /*other*/) {
  return true;
}

bool write_all(int file, std::string_view bytes) {
  constexpr std::size_t most = std::size_t{1} << 30;
  while (!bytes.empty()) {
    const int written = _write(file, bytes.data(), std::min(bytes.size(), most));
    if (written < 0) {
      return false;
    }
    bytes.remove_prefix(written);
  }
  return true;
}

bool flush_file(int file) {
  return _commit(file) == 0;
}

bool close_file(int file) {
  return _close(file) == 0;
}

std::error_code replace_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::error_code error;
  rename(from, to, error);
  if (!error) {
    return error;
  }
  // A mapped file cannot be replaced, but it can step aside.
  const std::wstring aside = from.native() + L".old";
  if (!is_writable_file(to) || MoveFileW(to.c_str(), aside.c_str()) == 0) {
    return error;
  }
  rename(from, to, error);
  if (error) {
    MoveFileW(aside.c_str(), to.c_str());
  } else {
    delete_when_unused(aside);
  }
  return error;
}

void* load_library(const std::string& name) {
  std::wstring path = widen(name);
  // The loader alone does not take forward slashes.
  std::ranges::replace(path, L'/', L'\\');
  void* library = name.empty() ? GetModuleHandleW(nullptr) : LoadLibraryW(path.c_str());
  if (library == nullptr) {
    const std::string reason = last_error();
    throw std::runtime_error(name + ": " + reason);
  }
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

bool is_running(std::int64_t process) {
  // No version is 0, and there is none for a process that has ended.
  return process > 0 && GetProcessVersion(static_cast<DWORD>(process)) != 0;
}

std::int64_t process_id() {
  return GetCurrentProcessId();
}

std::string environment_variable(const char* name) {
  const std::wstring wide_name = widen(name);
  std::wstring value(GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0), L'\0');
  value.resize(GetEnvironmentVariableW(wide_name.c_str(), value.data(), value.size()));
  return narrow(value);
}

void call_in_forked_child(void (* /*function*/)()) {}

void call_around_fork(void (* /*before*/)(), void (* /*after*/)()) {}

std::int64_t rough_milliseconds() {
  return static_cast<std::int64_t>(GetTickCount64());
}

std::string processor_name() {
  std::array<wchar_t, 256> name{};
  DWORD size = sizeof name;
  RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
               L"ProcessorNameString", RRF_RT_REG_SZ, nullptr, name.data(), &size);
  const std::string text = narrow(name.data());
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

int allowed_cores() {
  DWORD_PTR own = 0;
  DWORD_PTR all = 0;
  // A mask covers one group of at most 64 cores, and is empty if the process spans several.
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  return std::popcount(own);
}

bool request_tiles() {
  return false;
}

bool has_arm_dot_product() {
  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, which older headers lack.
  constexpr DWORD dot_product = 43;
  return IsProcessorFeaturePresent(dot_product) != 0;
}

}  // namespace tenon::os

#endif
