#include "tenon/convert.h"

#include "base/text.h"
#include "convert/steps.h"
#include "onnx/graph_importer.h"
#include "onnx/import.h"
#include "onnx/writer.h"

namespace tenon {
namespace conversion {
namespace {

int64_t count_nodes(GraphMessage& graph) {
  int64_t count = 0;
  for_each_graph(graph, [&](const GraphMessage& inner) { count += std::ssize(inner.nodes); });
  return count;
}

Conversion convert_document(onnx::Document& document, const std::filesystem::path& output,
                            const ConvertOptions& options) {
  Draft draft(document, options.custom_operators);
  Conversion result;
  result.nodes_before = count_nodes(draft.graph());
  const std::string source =
      document.path.empty() ? "the model" : in_quotes(document.path.string());
  onnx::at_place("cannot convert " + source, [&] {
    onnx::blaming_file(document.model.bytes, [&] {
      flatten(draft, false);
      simplify(draft);
    });
  });
  result.nodes_after = count_nodes(draft.graph());
  result.written = onnx::write_document(document, output, options.write);
  return result;
}

}  // namespace
}  // namespace conversion

Conversion convert(const std::filesystem::path& model, const std::filesystem::path& output,
                   const ConvertOptions& options) {
  onnx::Document document(model);
  return conversion::convert_document(document, output, options);
}

Conversion convert_bytes(std::span<const std::byte> model, const std::filesystem::path& output,
                         const ConvertOptions& options) {
  onnx::Document document(model);
  return conversion::convert_document(document, output, options);
}

}  // namespace tenon
