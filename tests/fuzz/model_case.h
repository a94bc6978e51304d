#pragma once

// A case for the targets that run a model is one ordinary ONNX file, with its inputs among its
// initialisers. So a change to a tensor needs no matching change to a declaration. The file's
// model_version says which tensors are fed in a run, and makes the target's other choices.

#include <string>

#include "tenon/session.h"

namespace tenon::fuzz {

class ModelCase {
 public:
  explicit ModelCase(std::string_view bytes);

  /// The next of the case's choices, from 0 up to `count`.
  size_t choose(size_t count);

  std::string model;
  /// Each lies in a block of just its size, so that a stray read is seen.
  NamedTensors inputs;

 private:
  std::uint64_t choices_ = 0;
};

}  // namespace tenon::fuzz
