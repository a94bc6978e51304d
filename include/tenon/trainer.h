#pragma once

// Training an ordinary ONNX model, with no other framework.

#include <variant>

#include "tenon/session.h"

namespace tenon {

/// Each is a mean. All but `given` compare the model's output with one more input, the target.
enum class Loss : std::uint8_t {
  /// The output is the loss.
  given,
  /// The output's last axis has a score for each class. The target is int64, and -100 is ignored.
  cross_entropy,
  /// The output has logits, and the target numbers from 0 to 1.
  binary_cross_entropy,
  mean_squared_error,
};

/// Both optimisers follow PyTorch's formulas.
struct Sgd {
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdamW {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;
};

using Optimizer = std::variant<AdamW, Sgd>;

struct TrainerOptions {
  Loss loss = Loss::cross_entropy;
  Optimizer optimizer{};
  /// The initialisers to train. By default: those of several floats that the loss depends on, but
  /// for the statistics of a BatchNormalization.
  std::vector<std::string> weights{};
  /// The output that the loss is taken of. By default it is the first.
  std::string output{};
  /// The name that a step's target goes by.
  std::string target = "target";
  /// With the step's number, it decides what Dropout drops.
  std::uint64_t seed = 0;
  SessionOptions session{};
};

/// A model with its weights and its optimiser's state, on one device. It serves one thread at a
/// time.
class TENON_API Trainer {
 public:
  /// It throws one error for all the nodes that would need a gradient and have none.
  explicit Trainer(const std::filesystem::path& model, const TrainerOptions& options = {});
  ~Trainer();
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;

  /// What a step needs: the model's inputs, and the target.
  const std::vector<ValueInfo>& inputs() const;

  /// Updates the weights once, and returns the loss from before. If it throws, nothing has changed.
  double step(const NamedTensors& inputs);
  std::int64_t step_count() const;

  double learning_rate() const;
  void set_learning_rate(double rate);

  /// Copies of those that are trained.
  NamedTensors weights() const;

  /// A safetensors file with all that the next step depends on. A failure or a kill leaves an old
  /// file whole.
  void save_checkpoint(const std::filesystem::path& path) const;
  /// It must come from the same weights and kind of optimiser. If it throws, nothing has changed.
  void load_checkpoint(const std::filesystem::path& path);

  /// The model's file with the present weights. That file must still be as it was, and may be
  /// `path`.
  void export_model(const std::filesystem::path& path);

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenon
