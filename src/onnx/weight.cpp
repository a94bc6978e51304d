#include "onnx/weight.h"

#include "base/numeric/packed_bits.h"
#include "base/shape.h"
#include "onnx/attribute_reader.h"

namespace tenon::onnx {
namespace {

constexpr int64_t piece_elements = 1 << 22;
/// A tensor of up to this many elements is read once, and kept.
constexpr int64_t kept_elements = 1024;

void stream_mapped(Tensor tensor, const TensorReader& reader, Weight::Sink sink) {
  for (int64_t first = 0; first < tensor.size(); first += piece_elements) {
    char* data = static_cast<char*>(tensor.data()) + first * width_of(tensor.type());
    const int64_t count = std::min(piece_elements, tensor.size() - first);
    const Tensor piece = Tensor::borrow(tensor.type(), {count}, data);
    sink(piece);
    reader.release({data, piece.byte_size()});
  }
}

}  // namespace

Weight Weight::of(const Tensor& tensor) {
  return {tensor.type(), tensor.shape(), [tensor](Sink sink) { sink(tensor); },
          [tensor] { return tensor; }};
}

Weight Weight::computed(ElementType type, Shape shape, std::function<Tensor()> compute) {
  return {type, std::move(shape), [compute = std::move(compute)](Sink sink) { sink(compute()); }};
}

Weight Weight::stored(TensorReader& reader, const InitializerMessage& initializer) {
  const auto read = [&reader, initializer] {
    return initializer.is_sparse ? read_sparse_tensor(reader, initializer.bytes)
                                 : reader.read_tensor(initializer.bytes);
  };
  const Tensor tensor = read();
  if (tensor.size() <= kept_elements || tensor.type() == ElementType::string) {
    return of(tensor.clone());
  }
  return {tensor.type(), tensor.shape(),
          [&reader, read](Sink sink) { stream_mapped(read(), reader, sink); }, read};
}

int64_t Weight::size() const {
  return element_count(shape);
}

int64_t Weight::byte_size() const {
  return packed_size(type, shape);
}

Tensor Weight::load() const {
  if (type == ElementType::string) {
    return view();
  }
  Tensor whole(type, shape);
  auto* next = static_cast<char*>(whole.data());
  stream([&](const Tensor& piece) {
    next = std::copy_n(static_cast<const char*>(piece.data()), piece.byte_size(), next);
  });
  return whole;
}

std::vector<Weight> computed_together(std::vector<Weight> forms,
                                      const std::function<std::vector<Tensor>()>& compute) {
  const auto held = std::make_shared<std::vector<Tensor>>(forms.size());
  for (size_t index = 0; index < forms.size(); ++index) {
    forms[index].stream = [held, compute, index](Weight::Sink sink) {
      if ((*held)[index].type() == ElementType::undefined) {
        *held = compute();
      }
      sink(std::exchange((*held)[index], {}));
    };
  }
  return forms;
}

}  // namespace tenon::onnx
