#include "model_case.h"

#include <cstdlib>
#include <cstring>

#include "onnx/tensor_reader.h"
#include "proto.h"

namespace tenon::fuzz {
namespace {

Tensor tight_copy(const Tensor& tensor) {
  if (tensor.type() == ElementType::string) {
    return tensor;
  }
  const std::shared_ptr<void> block(std::malloc(tensor.byte_size()), std::free);
  std::memcpy(block.get(), tensor.data(), tensor.byte_size());
  return Tensor::borrow(tensor.type(), tensor.shape(), block.get(), block);
}

}  // namespace

ModelCase::ModelCase(std::string_view bytes) {
  using namespace onnx;
  Fields fields = decode(bytes, Content::model);
  if (const Field* version = find(fields, model_field::model_version)) {
    choices_ = version->integer;
  }
  // Initialiser i is fed if bit i % 16 is set.
  const size_t fed = choose(1 << 16);
  enum class Declared : std::uint8_t { fixed, free, batch, unknown };
  const auto declared = static_cast<Declared>(choose(4));
  size_t index = 0;
  for (Field* graph : find_all(fields, model_field::graph)) {
    for (Field* initializer : find_all(graph->fields, graph_field::initializer)) {
      if ((fed >> (index++ % 16) & 1) == 0) {
        continue;
      }
      const std::string name = text_in(initializer->fields, tensor_field::name);
      const std::string encoded = encode(initializer->fields);
      const Tensor tensor = tight_copy(TensorReader().read_tensor(encoded));
      Shape shape = tensor.shape();
      const size_t free_axes = declared == Declared::free ? shape.size() : 1;
      std::fill_n(shape.begin(),
                  declared == Declared::fixed ? 0 : std::min(free_axes, shape.size()), -1);
      *initializer = message_field(
          graph_field::input,
          declaration_fields(name, tensor.type(),
                             declared == Declared::unknown ? std::nullopt : std::optional(shape)));
      inputs[name] = tensor;
    }
  }
  model = encode(fields);
}

size_t ModelCase::choose(size_t count) {
  const size_t choice = choices_ % count;
  choices_ /= count;
  return choice;
}

}  // namespace tenon::fuzz
