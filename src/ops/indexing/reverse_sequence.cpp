#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using enum ElementType;

int64_t time_axis(const Attributes& attributes) {
  const int64_t time = attributes.integer("time_axis", 0);
  if ((time != 0 && time != 1) || attributes.integer("batch_axis", 1) != 1 - time) {
    reject("one of time_axis and batch_axis must be 0, and the other 1");
  }
  return time;
}

void reverse_sequence_shape(Inference& inference) {
  const int64_t batch_axis = 1 - time_axis(inference.attributes);
  if (inference.rank(0) < 2 || inference.rank(1) != 1 || inference.input(1).type != int64 ||
      known_to_differ(inference.shape(0)[batch_axis], inference.shape(1)[0])) {
    reject("it needs an int64 length for each sequence in {}, and has {}",
           inference.input(0).description(), inference.input(1).description());
  }
  same_shape(inference);
}

void lower_reverse_sequence(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const int64_t axis = time_axis(lowering.attributes());
  Shape along_batch(input.rank(), 1);
  along_batch[1 - axis] = input.shape[1 - axis];
  const View lengths = recorder.reshape(lowering.input(1), along_batch);
  const View times = recorder.iota(input.shape[axis], axis, input.rank());
  const View sources = recorder.map({lengths, times}, [](std::span<const Term> terms) {
    const Term length = terms[0];
    const Term time = terms[1];
    const Term mirrored = length - time + -1;
    const Term source = select(time < length, mirrored, time);
    // The gather refuses a length that is too large by itself, and a negative one by this.
    const Term out_of_range = time.constant(-INFINITY);
    return select(length < 0, out_of_range, source);
  });
  lowering.results = {lowering.call("GatherElements", {input, broadcast_to(sources, input.shape)},
                                    {{"axis", axis}})};
}

}  // namespace

constexpr auto reverse_sequence_table = std::to_array<Operator>({
    {.name = "ReverseSequence",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "batch_axis time_axis",
     .traits = {.role = Role::movement},
     .shape = reverse_sequence_shape,
     .lower = lower_reverse_sequence,
     .gradient = gradient_of_movement},
});
extern constexpr OperatorTable reverse_sequence_operators = reverse_sequence_table;

}  // namespace tenon
