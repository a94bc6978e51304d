// The targets that read a file and run nothing.

#include "base/memory/lack_of_memory.h"
#include "formats/image/decode.h"
#include "formats/input_files.h"
#include "formats/npy.h"
#include "onnx/document.h"
#include "onnx/import.h"
#include "onnx/writer.h"
#include "proto.h"
#include "targets.h"
#include "tenon/inputs.h"
#include "tenon/trainer.h"

namespace tenon::fuzz {
namespace {

/// y = MatMul(x, w), like the model whose checkpoints are the seeds.
std::string linear_model() {
  using namespace onnx;
  const Tensor weights = Tensor::from<float>({2, 2}, {1, 2, 3, 4});
  const Fields node = {text_field(node_field::input, "x"), text_field(node_field::input, "w"),
                       text_field(node_field::output, "y"),
                       text_field(node_field::op_type, "MatMul")};
  const Fields graph = {
      message_field(graph_field::node, node),
      message_field(graph_field::initializer, tensor_fields("w", weights)),
      message_field(graph_field::input, declaration_fields("x", ElementType::float32, Shape{2, 2})),
      message_field(graph_field::output, {text_field(value_field::name, "y")})};
  return encode(
      {message_field(model_field::graph, graph),
       message_field(model_field::opset_import, {number_field(opset_field::version, 20)})});
}

ValueInfo table_of(std::string name, ElementType type, std::optional<int64_t> columns) {
  return {std::move(name), type, std::vector<Axis>{{std::nullopt, "rows"}, {columns, ""}}};
}

}  // namespace

void read_model(std::string_view bytes) {
  // A document is read and written without the meaning of its nodes, so it gets further.
  if (bytes.size() % 4 == 0) {
    onnx::Document document(std::as_bytes(std::span(bytes)));
    onnx::write_document(document, scratch_path("written.onnx"));
  }
  static const std::string external(256, '\1');
  onnx::read_model_from_bytes(bytes,
                              {.external_files = {{"m.data", std::as_bytes(std::span(external))}}});
}

void read_tensor(std::string_view bytes) {
  read_inputs(scratch_file("tensor.pb", bytes), {}, "x");
}

void read_arrays(std::string_view bytes) {
  reporting_lack_of_memory([&] {
    if (bytes.starts_with("PK")) {
      parse_npz(bytes);
    } else {
      parse_npy(bytes);
    }
  });
}

void read_csv(std::string_view bytes) {
  using enum ElementType;
  static const std::vector<std::vector<ValueInfo>> models = {
      {table_of("x", float32, 3)},
      {table_of("x", float16, std::nullopt)},
      {table_of("x", uint64, 1)},
      {table_of("x", int4, 3)},
      {table_of("x", boolean, std::nullopt)},
      {table_of("x", string, 1)},
      {table_of("x", float32, 0)},
      {{"x", float64, std::nullopt}},
      {{"x", int8, std::vector<Axis>()}},
      {table_of("unit_price", float32, 1), table_of("count", int64, 1),
       table_of("city", string, 1)}};
  parse_csv(bytes, models[bytes.size() % models.size()]);
}

void read_checkpoint(std::string_view bytes) {
  static Trainer trainer(scratch_file("linear.onnx", linear_model()),
                         {.loss = Loss::mean_squared_error, .session = {.threads = 1}});
  trainer.load_checkpoint(scratch_file("checkpoint", bytes));
  const Tensor ones = Tensor::from<float>({2, 2}, {1, 1, 1, 1});
  trainer.step({{"x", ones}, {"target", ones}});
}

void read_image(std::string_view bytes) {
  // As a session does.
  reporting_lack_of_memory(
      [&] { codecs::decode({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()}); });
}

}  // namespace tenon::fuzz
