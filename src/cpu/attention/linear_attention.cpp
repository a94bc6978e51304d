// The columns of a state never mix. So a task takes a strip of one state's columns, small enough to
// stay in the L1 cache, through all the tokens.

#include "cpu/device/steps.h"

namespace tenon::cpu {
namespace {

constexpr int64_t strip_columns = 64;

class LinearAttentionStep {
 public:
  LinearAttentionStep(const Machine& machine, float scale, const Operation& operation)
      : kernels_(machine.kernels),
        operation_(operation),
        scale_(scale),
        tokens_(operation.output().shape[1]),
        heads_(operation.outputs[1].shape[1]),
        head_size_(operation.outputs[1].shape[2]),
        columns_(operation.outputs[1].shape[3]),
        strips_(ceil_div(columns_, strip_columns)),
        threads_(machine.threads_for(4.0 * static_cast<double>(operation.outputs[1].size()) *
                                     static_cast<double>(tokens_) /
                                     static_cast<double>(kernels_.lanes))),
        strip_(scratch_.take(head_size_ * strip_columns, threads_)),
        gates_(scratch_.take(head_size_, threads_)),
        gated_key_(scratch_.take(head_size_, threads_)) {}

  int64_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Launch& launch) const {
    const int64_t states = operation_.output().shape[0] * heads_;
    parallel_for(threads_, states * strips_, [&](int64_t task, int slot) {
      run_strip(launch, slot, task / strips_, task % strips_ * strip_columns);
    });
  }

 private:
  /// One head at one token, which is counted over the whole batch.
  struct Place {
    int64_t token;
    int64_t head;
    int64_t heads;
  };

  /// Null for an input that is left out.
  const float* locate(const Launch& launch, size_t input, Place place) const {
    const Layout& layout = operation_.inputs[input];
    if (!layout.is_present()) {
      return nullptr;
    }
    const int64_t heads = layout.shape[2];
    const int64_t width = layout.rank() > 3 ? layout.shape[3] : 1;
    return launch.addresses.input<float>(input) +
           (place.token * heads + place.head * heads / place.heads) * width;
  }

  void save(const StateStrip& strip, float* target) const {
    for (int64_t row = 0; row < head_size_; ++row) {
      std::copy_n(strip.data + row * strip.stride, strip.columns, target + row * columns_);
    }
  }

  void run_strip(const Launch& launch, int slot, int64_t state, int64_t first) const {
    const Addresses addresses = launch.addresses;
    const StateStrip strip{strip_.in(launch, slot), head_size_,
                           std::min(strip_columns, columns_ - first), strip_columns};
    const int64_t state_size = head_size_ * columns_;
    const float* source = addresses.input<float>(LinearAttention::state) + state * state_size;
    for (int64_t row = 0; row < head_size_; ++row) {
      std::copy_n(source + row * columns_ + first, strip.columns, strip.data + row * strip.stride);
    }
    const int64_t head = state % heads_;
    const int64_t output_heads = operation_.output().shape[2];
    const int64_t readers = output_heads / heads_;
    const int64_t first_token = state / heads_ * tokens_;
    InterruptionPoll poll;
    for (int64_t token = first_token; token < first_token + tokens_; ++token) {
      poll.count(1 + head_size_ * (1 + readers));
      absorb(launch, slot, strip, {token, head, heads_}, first);
      for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
        kernels_.read_state(
            strip, locate(launch, LinearAttention::query, {token, reader, output_heads}), scale_,
            addresses.output<float>() + (token * output_heads + reader) * columns_ + first);
      }
      if (operation_.outputs[2].is_present()) {
        save(strip, addresses.output<float>(2) + (token * heads_ + head) * state_size + first);
      }
    }
    save(strip, addresses.output<float>(1) + state * state_size + first);
  }

  void absorb(const Launch& launch, int slot, const StateStrip& strip, Place place,
              int64_t first) const {
    const float* key = locate(launch, LinearAttention::key, place);
    const float* value = locate(launch, LinearAttention::value, place) + first;
    const float* gate = locate(launch, LinearAttention::gate, place);
    const float* rate = locate(launch, LinearAttention::rate, place);
    if (gate == nullptr || operation_.inputs[LinearAttention::gate].shape[3] == 1) {
      std::fill_n(gates_.in(launch, slot), head_size_, gate == nullptr ? 1 : *gate);
      gate = gates_.in(launch, slot);
    }
    std::array<float, strip_columns> update{};
    if (rate != nullptr) {
      // The gate goes on the key, so that the state is written once.
      float* gated_key = gated_key_.in(launch, slot);
      kernels_.binary(Opcode::multiply, key, gate, gated_key, head_size_);
      kernels_.read_state(strip, gated_key, 1, update.data());
      for (int64_t column = 0; column < strip.columns; ++column) {
        update[column] = *rate * (value[column] - update[column]);
      }
      value = update.data();
    }
    kernels_.write_state(strip, gate, key, value);
  }

  const Kernels& kernels_;
  const Operation& operation_;
  float scale_;
  int64_t tokens_;
  int64_t heads_;
  int64_t head_size_;
  int64_t columns_;
  int64_t strips_;
  int threads_;
  ScratchLayout scratch_;
  ScratchLayout::Piece strip_;
  ScratchLayout::Piece gates_;
  ScratchLayout::Piece gated_key_;
};

}  // namespace

Step prepare(const Machine& machine, const LinearAttention& attention, const Operation& operation) {
  const LinearAttentionStep step(machine, attention.scale, operation);
  return {step, step.scratch_bytes()};
}

}  // namespace tenon::cpu
