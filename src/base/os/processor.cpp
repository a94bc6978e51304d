#include "base/os/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "base/os/files.h"
#include "base/os/system.h"
#include "base/text/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr auto isa_names =
    std::to_array<std::string_view>({"baseline", "neon_dot", "sse4", "avx2", "avx2_vnni", "avx512",
                                     "avx512_vnni", "avx512_bf16", "amx"});

#ifdef __x86_64__
/// The features that older compilers have no name for.
struct NewerFeatures {
  NewerFeatures() {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    avx512_vnni = (ecx >> 11 & 1) != 0;
    // For bfloat16, for the tiles themselves, and for int8.
    constexpr unsigned amx_bits = 1U << 22 | 1U << 24 | 1U << 25;
    amx = (edx & amx_bits) == amx_bits;
    if (eax >= 1) {
      __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
      avx_vnni = (eax >> 4 & 1) != 0;
      avx512_bf16 = (eax >> 5 & 1) != 0;
    }
  }

  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool amx = false;
};

bool may_use_tiles() {
  static const bool granted = os::request_tiles();
  return granted;
}
#endif

/// One folder's own quota. Version 2 keeps "QUOTA PERIOD" in one file, version 1 in two.
std::optional<int> quota_of_folder(const fs::path& folder) {
  std::optional<std::string> text = read_file(folder / "cpu.max");
  if (!text) {
    text = read_file(folder / "cpu.cfs_quota_us").value_or("") + " " +
           read_file(folder / "cpu.cfs_period_us").value_or("");
  }
  char* rest = nullptr;
  const double quota = std::strtod(text->c_str(), &rest);
  const double period = std::strtod(rest, nullptr);
  // "max" and -1 both mean that there is no limit.
  if (quota <= 0 || period <= 0) {
    return std::nullopt;
  }
  return static_cast<int>(std::min(std::ceil(quota / period), 1e6));
}

int cores_in_affinity_mask() {
  const int allowed = os::allowed_cores();
  return allowed > 0 ? allowed : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

std::string_view name_of(Isa isa) {
  return isa_names[static_cast<size_t>(isa)];
}

std::vector<Isa> supported_isas([[maybe_unused]] Isa cap) {
  std::vector<Isa> sets = {Isa::baseline};
#ifdef __x86_64__
  // These are the features that Highway lets the compiler use for each of its targets.
  const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul") &&
                    __builtin_cpu_supports("aes");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
  static const NewerFeatures newer;
  const bool avx512_vnni = avx512 && newer.avx512_vnni;
  const bool avx512_bf16 = avx512_vnni && newer.avx512_bf16;
  for (const auto& [isa, is_supported] :
       {std::pair(Isa::sse4, sse4), std::pair(Isa::avx2, avx2),
        std::pair(Isa::avx2_vnni, avx2 && newer.avx_vnni), std::pair(Isa::avx512, avx512),
        std::pair(Isa::avx512_vnni, avx512_vnni), std::pair(Isa::avx512_bf16, avx512_bf16),
        std::pair(Isa::amx, avx512_bf16 && newer.amx)}) {
    // Asking for the tiles makes every signal stack of the process need more room.
    if (is_supported && isa <= cap && (isa != Isa::amx || may_use_tiles())) {
      sets.push_back(isa);
    }
  }
#elif defined(__aarch64__)
  if (cap >= Isa::neon_dot && os::has_arm_dot_product()) {
    sets.push_back(Isa::neon_dot);
  }
#endif
  return sets;
}

Isa chosen_isa() {
  const std::string asked = environment_variable("TENON_ISA");
  if (asked.empty()) {
    return supported_isas().back();
  }
  const auto place = static_cast<size_t>(std::ranges::find(isa_names, asked) - isa_names.begin());
  if (place == isa_names.size()) {
    fail(ErrorCode::invalid_argument, "TENON_ISA is {}; it must be one of {}", in_quotes(asked),
         join({isa_names.begin(), isa_names.end()}, ", "));
  }
  return supported_isas(static_cast<Isa>(place)).back();
}

std::string processor_name() {
  const std::string name = os::processor_name();
  return name.empty() ? "unknown processor" : name;
}

std::optional<int> cgroup_core_quota(std::string_view membership, const fs::path& mount) {
  std::optional<int> tightest;
  // A line is "ID:CONTROLLERS:PATH". Version 2 names no controllers.
  for (const std::string& line : split(membership, '\n')) {
    const size_t first_colon = line.find(':');
    const size_t second_colon = line.find(':', first_colon + 1);
    if (second_colon == std::string::npos) {
      continue;
    }
    const std::string controllers = line.substr(first_colon + 1, second_colon - first_colon - 1);
    if (!controllers.empty() && std::ranges::count(split(controllers, ','), "cpu") == 0) {
      continue;
    }
    std::vector<fs::path> folders = {mount / controllers};
    for (const std::string& part : split(line.substr(second_colon + 1), '/')) {
      folders.push_back(folders.back() / part);
    }
    for (const fs::path& folder : folders) {
      const std::optional<int> quota = quota_of_folder(folder);
      if (quota && (!tightest || *quota < *tightest)) {
        tightest = quota;
      }
    }
  }
  return tightest;
}

std::int64_t l1_cache_bytes() {
#ifdef __x86_64__
  // Intel and AMD describe their caches in the same way, under leaves of their own.
  for (const unsigned leaf : {4U, 0x8000001dU}) {
    unsigned kind = 0;
    unsigned shape = 0;
    unsigned sets = 0;
    unsigned flags = 0;
    if (__get_cpuid_count(leaf, 0, &kind, &shape, &sets, &flags) != 0 && (kind & 31) == 1) {
      return std::int64_t{(shape >> 22) + 1} * ((shape & 0xfff) + 1) * (sets + 1);
    }
  }
#endif
  return 32 * 1024;
}

int available_cores() {
  const int cores = cores_in_affinity_mask();
  const std::string membership = read_file("/proc/self/cgroup").value_or("");
  return std::min(cores, cgroup_core_quota(membership, "/sys/fs/cgroup").value_or(cores));
}

}  // namespace tenon
