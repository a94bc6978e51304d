#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/custom_operator.h"
#include "tenon/datum.h"
#include "tenon/devices.h"
#include "tenon/export.h"
#include "tenon/tensor.h"

namespace tenon {

class Profile;

using NamedTensors = std::map<std::string, Tensor>;
using NamedData = std::map<std::string, Datum>;

/// What the matmuls, convolutions and attention of a float32 model work in. Sums stay float32.
enum class Precision : std::uint8_t { as_stored, float16, bfloat16 };

/// What the CPU does with numbers below the least normal one, which is 1.2e-38 in float32.
enum class Denormals : std::uint8_t {
  /// No result differs from that of `kept`.
  automatic,
  kept,
  /// They count as zero in all of a run's arithmetic.
  flushed,
};

struct SessionOptions {
  DeviceKind device = DeviceKind::cpu;
  /// Which card, when `device` is cuda.
  int device_id = 0;
  /// CPU threads for one run. 0 takes all that the affinity mask and the cgroup quota allow.
  int threads = 0;
  /// Lets the GPU round the operands of float32 matmuls and convolutions to 10 mantissa bits.
  bool use_tf32 = true;
  /// False runs the graph as the file has it, with nothing folded or fused.
  bool optimize = true;
  std::vector<CustomOperator> custom_operators{};
  /// A cudaStream_t of the caller's for the GPU to work on. By default each run has its own.
  std::optional<void*> cuda_stream{};
  /// Lets a CPU with AMX or AVX-512 BF16 round the operands of float32 matmuls to 7 mantissa bits.
  bool use_bfloat16 = false;
  /// Runs a float32 model in mixed precision on the GPU. Inputs and outputs keep their types.
  Precision precision = Precision::as_stored;
  /// The most bytes of GPU memory that the session may hold at once.
  std::optional<std::int64_t> gpu_mem_limit{};
  /// Lets the GPU replay a run whose shapes repeat as a CUDA graph.
  bool use_cuda_graphs = true;
  /// Fixed sizes for the inputs' free axes, by their names and by their denotations.
  std::map<std::string, std::int64_t> axis_sizes{};
  std::map<std::string, std::int64_t> axis_sizes_by_denotation{};
  /// These take the place of the file's initialisers of the same names, types and shapes.
  NamedTensors initializers{};
  /// External data that is in memory, by its file's name. It may be freed after loading.
  std::map<std::string, std::span<const std::byte>> external_files{};
  /// Where any other external data is. By default that is the model's folder.
  std::optional<std::filesystem::path> external_data_folder{};
  /// Takes the place of `use_tf32` for convolutions.
  std::optional<bool> use_tf32_in_convolutions{};
  /// The most bytes of the host's memory that the session may hold at once, in weights and in all
  /// its runs. A load or a run that needs more throws `out_of_memory`.
  std::optional<std::int64_t> memory_limit{};
  Denormals denormals = Denormals::automatic;
  /// Lets an encoder on the CPU skip padded tokens even where their rows are an output. Those rows
  /// are then zeros.
  bool zero_padding = false;
};

/// What these point to must outlive the run.
struct RunOptions {
  /// Another thread may set it, and the run then fails. The CPU looks at it between steps and
  /// within large ones, and the GPU between the rounds of a loop and around the host's nodes.
  const std::atomic<bool>* stop = nullptr;
  /// Collects the time of each step.
  Profile* profile = nullptr;
  /// A long run calls it on the caller's thread, about every 0.1 s, where it would look at `stop`.
  /// It may throw, to end the run.
  std::function<void()> heartbeat{};
};

/// One axis of an input or output: a fixed size, or a free one that may have a name.
struct Axis {
  std::optional<std::int64_t> size;
  std::string name;
  /// What the standard calls its meaning, such as "DATA_BATCH". Few files state one.
  std::string denotation{};
  /// For a free axis of an input: the size, or the least size, that an operator which reads it
  /// needs.
  std::optional<std::int64_t> implied_size{};
};

/// An input or output of a model.
struct TENON_API ValueInfo {
  std::string name;
  ElementType type = ElementType::undefined;
  /// Absent when even the number of axes is free.
  std::optional<std::vector<Axis>> shape;
  /// For a sequence, a map or an optional. `type` and `shape` then describe the tensors inside.
  Wrapping wrapping{};
  /// Such as "IMAGE". Few files state one.
  std::string denotation{};
  /// The file declares a sparse tensor. A run takes and gives it dense.
  bool is_sparse = false;

  /// Type and shape, as in "int64[batch,128]" or "sequence of float32[3]".
  std::string description() const;
};

struct ModelInfo {
  std::string producer;
  std::int64_t ir_version = 0;
  /// Opset version by domain. The default domain is "ai.onnx".
  std::map<std::string, std::int64_t> opsets;
  /// How many elements the file's initialisers hold.
  std::int64_t parameters = 0;
  /// Node counts by operator, in the file and in the graph that runs.
  std::map<std::string, std::int64_t> file_operators;
  std::map<std::string, std::int64_t> run_operators;
  /// What the user should know about a model that loads all the same.
  std::vector<std::string> warnings;

  // What the file says about itself. The text may hold any bytes.
  std::string domain{};
  std::optional<std::int64_t> version{};
  std::string description{};
  std::string graph_name{};
  std::string graph_description{};
  std::map<std::string, std::string> metadata{};
};

/// Every session's unseeded random operators draw from this seed, from now on.
TENON_API void set_random_seed(std::int64_t seed);

/// A loaded model. It never reads its file again, and run() is safe from many threads at once.
class TENON_API Session {
 public:
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});

  /// Loads a model from memory, which may be freed afterwards. If it has external data, the options
  /// must say where that is.
  static Session from_bytes(std::span<const std::byte> model, const SessionOptions& options = {});

  /// The inputs that a run needs.
  const std::vector<ValueInfo>& inputs() const;
  /// The inputs that have a default value in the file, which a run may override.
  const std::vector<ValueInfo>& optional_inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelInfo& info() const;

  /// Runs the model and returns its outputs in the order of outputs(). The inputs are only read.
  std::vector<Tensor> run(const NamedTensors& inputs) const;

  /// Like run(inputs), but returns the named outputs, in the order given.
  std::vector<Tensor> run(const NamedTensors& inputs, const std::vector<std::string>& output_names,
                          const RunOptions& options = {}) const;

  /// Like run(), for a model that takes or gives sequences, maps or optionals. An input of an
  /// optional type may be left out.
  std::vector<Datum> run_data(const NamedData& inputs) const;
  std::vector<Datum> run_data(const NamedData& inputs, const std::vector<std::string>& output_names,
                              const RunOptions& options = {}) const;
  /// Like run_data(inputs), with options.
  std::vector<Datum> run_all(const NamedData& inputs, const RunOptions& options) const;

 private:
  friend class Binding;
  struct State;

  explicit Session(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace tenon
