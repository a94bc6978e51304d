#pragma once

// A model's inputs, from files or made up.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tenon/export.h"
#include "tenon/session.h"

namespace tenon {

/// What Session::inputs() would give, without the cost of a session.
TENON_API std::vector<ValueInfo> inputs_of(const std::filesystem::path& model,
                                           const SessionOptions& options = {});

/// Reads a `.npy`, `.npz`, ONNX `.pb` or CSV file for a model with these inputs. `name` says which
/// input it holds. That may be left out if the model has one, or if the file names them itself.
/// Of the options, the memory limit counts.
TENON_API NamedTensors read_inputs(const std::filesystem::path& file,
                                   const std::vector<ValueInfo>& inputs,
                                   const std::string& name = "",
                                   const SessionOptions& options = {});

/// The files of samples that a path stands for, in order: itself, those in a folder and below it,
/// or those that match a name with `*` and `?`. Throws if a folder or a pattern gives none.
TENON_API std::vector<std::filesystem::path> sample_files(const std::filesystem::path& path);

struct InputSizes {
  /// By the names of free axes. Any other has the size that the model implies, or else 1.
  std::map<std::string, std::int64_t> axes{};
  /// By the names of inputs.
  std::map<std::string, Shape> shapes{};
};

/// Adds a tensor for each input that `data` lacks. float32 and float64 are random, and everything
/// else is 1: a valid token, and a mask that hides nothing.
TENON_API void make_up_inputs(const std::vector<ValueInfo>& inputs, const InputSizes& sizes,
                              NamedData& data);

/// The axes that make_up_inputs() gives the size 1 for want of a better one, each with its place
/// among its input's axes.
TENON_API std::map<std::string, size_t> guessed_axes(const std::vector<ValueInfo>& inputs,
                                                     const InputSizes& sizes,
                                                     const NamedData& data);

}  // namespace tenon
