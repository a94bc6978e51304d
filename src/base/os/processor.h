#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// An instruction set that the CPU kernels are compiled for. `baseline` is what the compiler
/// assumes of every CPU of the architecture: NEON on 64-bit Arm, no SIMD on x86-64. `neon_dot` adds
/// Arm's dot products. Each of x86's has all of those before it, but plain AVX-512 lacks VNNI.
enum class Isa : std::uint8_t {
  baseline,
  neon_dot,
  sse4,
  avx2,
  avx2_vnni,
  avx512,
  avx512_vnni,
  avx512_bf16,
  amx
};

std::string_view name_of(Isa isa);

inline bool has_vnni(Isa isa) {
  return isa == Isa::avx2_vnni || isa >= Isa::avx512_vnni;
}

/// The instruction sets up to `cap` that this CPU and its operating system support, best last.
std::vector<Isa> supported_isas(Isa cap = Isa::amx);

/// The best supported set that is not above the one that TENON_ISA names.
Isa chosen_isa();

std::string processor_name();

/// The size of one core's L1 data cache, or 32 KB if it is not known.
std::int64_t l1_cache_bytes();

/// How many threads can run at once, given the affinity mask and the cgroup quota.
int available_cores();

/// The tightest CPU quota, in cores rounded up, of a process's cgroup (v1 or v2) and its ancestors.
/// `membership` is the text of /proc/self/cgroup, and `mount` is normally /sys/fs/cgroup.
std::optional<int> cgroup_core_quota(std::string_view membership,
                                     const std::filesystem::path& mount);

}  // namespace tenon
