// Cuts the rows of a Scan into parts for scan.cu.

#include "cuda/device/steps.h"
#include "cuda/jit/grids.h"
#include "cuda/reduce/scan_parameters.h"

namespace tenon::cuda {
namespace {

constexpr int64_t least_part_length = 256;
/// Each warp adds up the totals of the parts before its own, so there should not be too many.
constexpr int64_t most_parts = 1024;
/// This many warps keep any GPU busy.
constexpr int64_t enough_warps = 8192;

}  // namespace

Step prepare(const Gpu& gpu, const Scan& scan, const Operation& operation) {
  static_assert(static_cast<int>(Scan::Kind::log_sum_exp) ==
                static_cast<int>(ScanKind::log_sum_exp));
  const Layout& output = operation.output();
  ScanArguments fixed{};
  fixed.rows = output.shape[0];
  fixed.length = output.shape[1];
  const int64_t wanted_parts = std::min(most_parts, ceil_div(enough_warps, fixed.rows));
  const int64_t even_share = round_up(ceil_div(fixed.length, wanted_parts), warp_threads);
  fixed.part_length = std::min<int64_t>(std::max(even_share, least_part_length), fixed.length);
  fixed.parts = ceil_div(fixed.length, fixed.part_length);
  fixed.lanes = power_of_two_for(fixed.length, warp_threads);
  fixed.kind = static_cast<ScanKind>(scan.kind);
  fixed.exclusive = scan.exclusive;
  fixed.reverse = scan.reverse;

  const int64_t tasks = fixed.rows * fixed.parts;
  const Kernel total_parts(gpu.device, "cuda/reduce/scan.cu", output.type, "total_parts",
                           tasks * warp_threads);
  const Kernel scan_parts(gpu.device, "cuda/reduce/scan.cu", output.type, "scan_parts",
                          tasks * fixed.lanes);
  const auto run = [=](const Launch& launch) {
    ScanArguments arguments = fixed;
    arguments.input = launch.addresses.input(0);
    arguments.output = launch.addresses.output();
    arguments.part_totals = launch.scratch.pointer();
    if (arguments.parts > 1) {
      total_parts.launch(launch, arguments);
    }
    scan_parts.launch(launch, arguments);
  };
  return {run, fixed.parts > 1 ? tasks * scan_total_bytes : 0};
}

}  // namespace tenon::cuda
