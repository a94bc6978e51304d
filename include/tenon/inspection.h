#pragma once

// What of a model would run on the GPU, and what did run there.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tenon/export.h"
#include "tenon/session.h"

namespace tenon {

/// A node that runs on the host even in a session on the GPU, named as the file has it.
struct HostNode {
  std::string operator_name;
  std::string node_name;
  std::string reason;
};

/// A node as the file has it. One with no name goes by its first output.
struct FileNode {
  std::string domain;
  std::string operator_name;
  std::string node_name;

  bool operator==(const FileNode&) const = default;
};

struct GpuInspection {
  /// Node counts by operator, in the graph that would run.
  std::map<std::string, std::int64_t> run_operators;
  /// Those inside subgraphs come last. Shape arithmetic and work on strings are left out, since
  /// they always stay on the host.
  std::vector<HostNode> host_nodes;
  /// Those of the main graph that do any work, before it is rewritten.
  std::vector<FileNode> file_nodes;
};

/// Rewrites a model as a session on the GPU would. It needs no card and no driver, and ignores
/// `options.device`.
TENON_API GpuInspection inspect_for_gpu(const std::filesystem::path& model,
                                        const SessionOptions& options = {});
TENON_API GpuInspection inspect_bytes_for_gpu(std::span<const std::byte> model,
                                              const SessionOptions& options = {});

struct StepCounts {
  /// Kernels and copies on a session's device, whichever that is. Inputs and outputs that only
  /// travel there and back do not count.
  std::int64_t on_device = 0;
  /// What ran on the host instead, work on strings included.
  std::int64_t on_host = 0;
};

/// The steps that the calling thread has run so far. Take the difference around a run.
TENON_API StepCounts steps_run();

}  // namespace tenon
