#pragma once

// Reports on a model: what it is, whether it runs right, and where its time goes.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/convert.h"
#include "tenon/export.h"
#include "tenon/inputs.h"
#include "tenon/inspection.h"
#include "tenon/session.h"

namespace tenon {

/// How to run a model for a report. The inputs that are not given are made up.
struct Trial {
  SessionOptions options{};
  NamedData inputs{};
  InputSizes sizes{};
};

/// A node as the user's file has it.
struct NodeName {
  std::string operator_name;
  std::string name;
};

/// Nodes of the main graph that run as one.
struct Fusion {
  /// Tenon's operator that they became.
  std::string kernel;
  std::vector<NodeName> nodes;
};

/// What one run takes on the CPU, from its plan.
struct RunCost {
  /// Each input's type and shape.
  std::map<std::string, std::string> inputs;
  /// A multiplication and an addition count as two.
  std::int64_t flops = 0;
  std::int64_t weight_bytes = 0;
  /// The most that the inputs, the values in between and the outputs take at once.
  std::int64_t working_bytes = 0;
  /// False if some nodes are left out, because their work or their sizes depend on data.
  bool is_complete = true;
};

struct Inspection {
  ModelInfo info;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> optional_inputs;
  std::vector<ValueInfo> outputs;
  std::vector<Fusion> fusions{};
  /// Absent if the model needs sizes or inputs that cannot be made up.
  std::optional<RunCost> cost{};
  /// Only for the GPU.
  std::optional<std::vector<HostNode>> host_nodes{};
};

/// It runs nothing, and needs no card even for the GPU.
TENON_API Inspection inspect(const std::filesystem::path& model, const Trial& trial = {});

struct VerifyOptions {
  /// A converted form of the model, to be checked in its place.
  std::filesystem::path against{};
  /// The largest relative error that passes. By default it suits the narrowest type in use.
  std::optional<double> tolerance{};
};

/// The first node that goes wrong.
struct Culprit {
  NodeName node;
  /// "overflows", "turns NaN" or "differs".
  std::string symptom;
  /// What was done to the node, in words.
  std::string rewrite;
  Deviation deviation{};
};

struct Verification {
  /// What was run beside the plain graph, in words.
  std::string candidate;
  double tolerance = 0;
  std::int64_t values_compared = 0;
  std::vector<Deviation> outputs{};
  /// Absent if all is well.
  std::optional<Culprit> culprit{};
};

/// Runs the plain graph on the reference kernels beside the one that the trial's options give, and
/// compares every value that both have. A half precision on the CPU is emulated with the GPU's
/// rewrite.
TENON_API Verification verify(const std::filesystem::path& model, const Trial& trial = {},
                              const VerifyOptions& options = {});

struct ProfileOptions {
  /// By default, about a second's worth.
  int runs = 0;
  /// Where to write a trace that Perfetto opens.
  std::filesystem::path trace{};
};

/// The steps of one node, or of all the nodes of one kernel, in a mean run.
struct TimedWork {
  /// Empty for a kind.
  NodeName node;
  std::string kernel;
  double steps = 0;
  double seconds = 0;
  /// Of the time of all steps.
  double share = 0;
  double flops = 0;
  /// What it reads and writes, each operand counted once.
  double bytes = 0;
  /// On a GPU: the least time that its peak arithmetic and its memory would allow. Otherwise 0.
  double least_seconds = 0;

  /// It takes over four times that, and more than waiting for each step explains.
  bool is_far_from_roofline() const {
    constexpr double wait_seconds = 10e-6;
    return least_seconds > 0 && seconds > 4 * least_seconds + steps * wait_seconds;
  }
};

struct ProfileReport {
  std::string device;
  std::map<std::string, std::string> inputs{};
  std::int64_t runs = 0;
  /// Of a mean run.
  double seconds = 0;
  /// The slowest first.
  std::vector<TimedWork> nodes{};
  std::vector<TimedWork> kinds{};
};

TENON_API ProfileReport profile(const std::filesystem::path& model, const Trial& trial = {},
                                const ProfileOptions& options = {});

/// A name from a model, with "?" for each character that could steer a terminal.
TENON_API std::string plain_text(std::string_view name);

/// As the command prints them.
TENON_API std::string to_text(const Conversion& report);
TENON_API std::string to_text(const Inspection& report);
TENON_API std::string to_text(const Verification& report);
TENON_API std::string to_text(const ProfileReport& report);

/// In ASCII. A number that is not finite is null.
TENON_API std::string to_json(const Conversion& report);
TENON_API std::string to_json(const Inspection& report);
TENON_API std::string to_json(const Verification& report);
TENON_API std::string to_json(const ProfileReport& report);

}  // namespace tenon
