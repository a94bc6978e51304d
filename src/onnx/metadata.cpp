#include "onnx/import.h"
#include "onnx/wire.h"

namespace tenon::onnx {

void read_metadata(std::string_view model, ModelInfo& info) {
  info.domain = find_bytes(model, model_field::domain);
  info.description = find_bytes(model, model_field::doc_string);
  const std::string_view graph = find_bytes(model, model_field::graph);
  info.graph_name = find_bytes(graph, graph_field::name);
  info.graph_description = find_bytes(graph, graph_field::doc_string);
  for (Message message = open_message(model); message.next(model_field::model_version);) {
    info.version = read_number<int64_t>(message);
  }
  for (Message message = open_message(model); message.next(model_field::metadata_props);) {
    const std::string_view entry = read_bytes(message);
    info.metadata[std::string(find_bytes(entry, tensor_field::entry_key))] =
        find_bytes(entry, tensor_field::entry_value);
  }
}

}  // namespace tenon::onnx
