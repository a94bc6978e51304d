#include "base/error.h"
#include "runtime/plan.h"

namespace tenon {
namespace {

/// However a run ends, the device has stopped touching its memory by the time it returns.
class QueueScope {
 public:
  explicit QueueScope(Queue& queue) : queue_(queue) { queue_.enter(); }
  ~QueueScope() { queue_.leave(); }
  QueueScope(const QueueScope&) = delete;
  QueueScope& operator=(const QueueScope&) = delete;

 private:
  Queue& queue_;
};

template <typename Work>
void on_behalf_of_step(const Plan& plan, size_t step, Work work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", plan.operations[step].node->origin.description(), error.what());
  }
}

int64_t bytes_of(const Tensor& tensor) {
  return static_cast<int64_t>(tensor.byte_size());
}

}  // namespace

std::vector<Tensor> Workspace::execute(const Plan& plan, std::span<const Tensor* const> inputs) {
  if (plan.arena_bytes > arena_bytes_) {
    // The old arena goes first, so that the two never add up.
    arena_.reset();
    arena_bytes_ = -1;
    arena_ = device_.allocate(plan.arena_bytes);
    arena_bytes_ = plan.arena_bytes;
  }
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const Plan::Output& output : plan.outputs) {
    outputs.push_back(output.constant ? output.constant->clone()
                                      : Tensor(output.type, output.shape));
  }
  resolve_addresses(plan, inputs, outputs);

  const QueueScope scope(*queue_);
  for (const auto& [index, offset] : plan.uploads) {
    queue_->upload(inputs[index]->data(), arena() + offset, bytes_of(*inputs[index]));
  }
  run_steps(plan);
  for (const auto& [index, offset] : plan.downloads) {
    queue_->download(arena() + offset, outputs[index].data(), bytes_of(outputs[index]));
  }
  if (const std::optional<IndexFault> fault = queue_->finish()) {
    on_behalf_of_step(plan, fault->step, [&] { fail_index(fault->index, fault->size); });
  }
  for (Tensor& output : outputs) {
    // Steps move strings as plain bits, so the text still belongs to an input or a constant.
    if (output.type() == ElementType::string) {
      output = output.clone();
    }
  }
  return outputs;
}

void Workspace::resolve_addresses(const Plan& plan, std::span<const Tensor* const> inputs,
                                  std::vector<Tensor>& outputs) {
  bases_.assign(1, arena());
  for (const Tensor* input : inputs) {
    bases_.push_back(static_cast<std::byte*>(const_cast<void*>(input->data())));
  }
  for (Tensor& output : outputs) {
    bases_.push_back(static_cast<std::byte*>(output.data()));
  }
  addresses_.clear();
  for (const Plan::Operand& operand : plan.operands) {
    addresses_.push_back(operand.base < 0 ? operand.fixed : bases_[operand.base] + operand.offset);
  }
}

void Workspace::run_steps(const Plan& plan) {
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    const Plan::PlannedStep& planned = plan.steps[index];
    const Addresses addresses{addresses_.data() + planned.first_input,
                              addresses_.data() + planned.first_output};
    on_behalf_of_step(plan, index, [&] {
      planned.step.run({addresses, arena() + planned.scratch_offset, *queue_, index});
    });
  }
}

}  // namespace tenon
