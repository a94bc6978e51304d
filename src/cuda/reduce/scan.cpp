// Cuts the rows of a Scan into parts for scan.cu.

#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"
#include "cuda/reduce/scan_parameters.h"

namespace tenon::cuda {
namespace {

/// A thread takes a whole row up to this length.
constexpr int64_t longest_short_row = 32;
/// Each part adds up the totals of those before it, so there should not be too many for each of its
/// threads.
constexpr int64_t most_parts_a_thread = 128;
/// This many threads keep any GPU busy.
constexpr int64_t enough_threads = 1 << 17;

}  // namespace

Step prepare(const Gpu& gpu, const Scan& scan, const Operation& operation) {
  const Layout& output = operation.output();
  ScanArguments fixed{};
  fixed.rows = output.shape[0];
  fixed.length = output.shape[1];
  fixed.inner = output.rank() > 2 ? output.shape[2] : 1;
  const bool by_warps = fixed.inner == 1 && fixed.length > longest_short_row;
  const int64_t team = by_warps ? warp_threads : 1;
  const int64_t wanted_parts = std::min(most_parts_a_thread * team,
                                        ceil_div(enough_threads, fixed.rows * fixed.inner * team));
  const int64_t stretch = (by_warps ? warp_threads : 4) * scanned_items;
  fixed.part_length = round_up(ceil_div(fixed.length, wanted_parts), stretch);
  fixed.parts = ceil_div(fixed.length, fixed.part_length);
  fixed.tasks = extents_of({fixed.rows, fixed.parts, fixed.inner});
  fixed.exclusive = scan.exclusive;
  fixed.reverse = scan.reverse;

  const int64_t tasks = fixed.tasks.count;
  const std::string source = fmt::format("#define KIND {}\n{}", static_cast<int>(scan.kind),
                                         module_source("cuda/reduce/scan.cu", output.type));
  const Kernel total_parts(gpu.device, source, by_warps ? "total_rows" : "total_columns",
                           tasks * team);
  const Kernel scan_parts(gpu.device, source, by_warps ? "scan_rows" : "scan_columns",
                          tasks * team);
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
