#pragma once

// The forward and the backward pass of a model, for a framework that keeps the weights and the loop
// itself. tenon.torch is built on this. To train without one, see trainer.h.

#include "tenon/session.h"

namespace tenon {

/// Its tensors are row-major and lie in the device's memory. They are numbered in this order:
///
/// 1. the model's inputs, weights included;
/// 2. the gradients of the seeded outputs, which only backward() reads;
/// 3. the model's outputs, which forward() writes;
/// 4. the gradients of those trained inputs that has_gradient() names, which backward() writes;
/// 5. the tape, which carries all else from the one pass to the other.
///
/// On a GPU, the last three kinds must start on multiples of 256 bytes.
class TENON_API Backprop {
 public:
  /// The two passes for one set of shapes. On a stream of the caller's they do not wait for the
  /// GPU, and an error that a kernel finds is thrown by a later pass, or by synchronize().
  class TENON_API Passes {
   public:
    /// Those of the model's outputs.
    std::vector<Shape> output_shapes() const;
    std::int64_t tape_bytes() const;
    /// For each tensor, whether backward() uses it. Those must stay as forward() left them.
    std::vector<bool> used_by_backward() const;

    /// Both take an address for each tensor. It may be null if the pass does not use it.
    void forward(std::span<void* const> addresses) const;
    /// This spends the tape.
    void backward(std::span<void* const> addresses) const;

   private:
    friend class Backprop;
    struct State;

    explicit Passes(std::shared_ptr<const State> state) : state_(std::move(state)) {}

    std::shared_ptr<const State> state_;
  };

  /// `trained` are positions among the model's inputs, and `seeded` among its outputs. It throws
  /// one error for all the nodes between them that have no gradient.
  Backprop(std::span<const std::byte> model, std::span<const std::size_t> trained,
           std::span<const std::size_t> seeded, const SessionOptions& options = {});

  /// For each trained input, whether a seeded output depends on it.
  const std::vector<bool>& has_gradient() const;

  /// Takes the shapes of the first two kinds of tensor.
  Passes plan(std::span<const Shape> shapes) const;

  /// Waits for the GPU, and throws any error that its kernels have found.
  void synchronize() const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace tenon
