#pragma once

// Writing a model anew as ordinary ONNX: simplified, and if asked with smaller weights.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/export.h"
#include "tenon/session.h"

namespace tenon {

struct Progress {
  /// "calibrating", which counts samples, or "writing", which counts bytes.
  std::string_view stage;
  std::int64_t done = 0;
  std::int64_t total = 0;
};

struct WriteOptions {
  /// The file for the initialisers, named from the model's folder. If this is empty, they are
  /// embedded, unless the model would pass 2 GB: then they go to its name with ".data" added.
  std::string external_data{};
  /// Initialisers of fewer bytes stay embedded. By default that is 1024.
  std::optional<std::int64_t> external_threshold{};
  /// It may throw, to stop the work.
  std::function<void(const Progress&)> progress{};
  /// The files that the samples and the calibration inputs came from, which are never replaced.
  std::vector<std::filesystem::path> input_files{};
};

struct WrittenModel {
  std::filesystem::path path;
  std::int64_t bytes = 0;
  /// Empty if there is no external data.
  std::filesystem::path data_path{};
  std::int64_t data_bytes = 0;
};

enum class CodeType : std::uint8_t { none, int8, int4, float8 };

struct ConvertOptions {
  WriteOptions write{};
  /// Needed only for those that take the place of a standard operator, or to run the model.
  std::vector<CustomOperator> custom_operators{};
  /// float16 is for the weights and the arithmetic, where that is safe. bfloat16 is for the weights
  /// alone, since other runtimes cannot compute in it on a CPU.
  Precision precision = Precision::as_stored;
  /// Gives the float32 inputs and outputs the type of `precision` too.
  bool converts_io = false;
  /// int4 and float8 may be combined with float16. float8 needs calibration inputs.
  CodeType quantize = CodeType::none;
  /// For int4, how many weights share a scale: a power of two from 16 to 256.
  std::int64_t block_size = 32;
  /// The names of nodes that are to stay as they are. One without a name goes by its first output.
  std::vector<std::string> excluded_nodes{};
  /// Real inputs, whose first axis may count more rows than the model takes at once. They make int8
  /// static, and show float16 which steps would overflow.
  std::vector<NamedTensors> calibration{};
  /// Inputs like those, on which the result is compared with the original. If they show that it is
  /// broken, nothing is written.
  std::vector<NamedTensors> samples{};
  /// 0 takes all that are available.
  int threads = 0;
  /// As in SessionOptions. The conversion, and each session that it makes, is held to it.
  std::optional<std::int64_t> memory_limit{};
  /// Where the model's external data is. By default that is its own folder.
  std::optional<std::filesystem::path> external_data_folder{};
};

/// How far a value is from what it should be.
struct Deviation {
  std::string name;
  /// The largest difference of an element. It is infinite if only one side is finite.
  double largest = 0;
  /// The length of the difference, over that of the expected value.
  double relative = 0;
  double cosine = 1;
};

struct Conversion {
  WrittenModel written;
  std::int64_t nodes_before = 0;
  std::int64_t nodes_after = 0;
  /// How many nodes now work in the half type, or have weights in it or in codes.
  std::int64_t nodes_converted = 0;
  /// The nodes that stay float32 because they would overflow on the calibration inputs.
  std::vector<std::string> overflowing_nodes{};
  /// After quantising: how many matmuls, convolutions and tables stay floats, by operator.
  std::map<std::string, std::int64_t> left_in_float{};
  /// One for each output, if there were samples.
  std::vector<Deviation> errors{};
  std::vector<std::string> warnings{};
};

/// With default options it only simplifies the graph. Metadata, functions and operators that Tenon
/// does not know are carried through. Weights stream through one at a time, and a failure or a kill
/// leaves an old `output` whole. That may be the model's own file.
TENON_API Conversion convert(const std::filesystem::path& model,
                             const std::filesystem::path& output,
                             const ConvertOptions& options = {});
TENON_API Conversion convert_bytes(std::span<const std::byte> model,
                                   const std::filesystem::path& output,
                                   const ConvertOptions& options = {});

}  // namespace tenon
