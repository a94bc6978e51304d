#include "ops/microsoft/delegate.h"

#include "ops/framework/import_as.h"

namespace tenon {

std::vector<Value*> delegate(const Import& node, std::string_view name, std::vector<Value*> inputs,
                             Attributes attributes, size_t output_count) {
  Import inner = node;
  inner.attributes = std::move(attributes);
  inner.output_count = output_count;
  inner.outputs_read = output_count;
  inner.results.clear();
  return import_as(inner, name, std::numeric_limits<int64_t>::max(), std::move(inputs));
}

Value* add_if_present(Builder& builder, Value* value, Value* addend) {
  return addend == nullptr ? value : builder.add("Add", {value, addend});
}

}  // namespace tenon
