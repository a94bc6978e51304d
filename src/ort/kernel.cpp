#include "ort/kernel.h"

#include "base/text/text.h"
#include "base/threads/interruption.h"
#include "base/threads/thread_pool.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

template <typename T>
T attribute(const KernelInfo& info, std::string_view name) {
  const auto found = info.node.attributes.find(std::string(name));
  if (found == info.node.attributes.end() || !std::holds_alternative<T>(found->second)) {
    fail(ErrorCode::failure, "the node has no attribute {} of that type", in_quotes(name));
  }
  return std::get<T>(found->second);
}

template <typename T>
void fill_numbers(const KernelInfo& info, std::string_view name, T* buffer, size_t& count) {
  const auto numbers = attribute<std::vector<T>>(info, name);
  fill_buffer(numbers.data(), numbers.size(), sizeof(T), buffer, count);
}

size_t list_texts(const KernelInfo& info, std::string_view name, Allocator* allocator,
                  char*** out) {
  const auto texts = attribute<std::vector<std::string>>(info, name);
  if (out != nullptr) {
    *out = allocate_texts(required(allocator), texts);
  }
  return texts.size();
}

std::unique_ptr<Value> tensor_attribute(const KernelInfo& info, std::string_view name,
                                        Allocator* /*allocator*/) {
  return owned(value_of(attribute<Tensor>(info, name).clone()));
}

template <typename T>
const T& at(const std::vector<T>& list, size_t index) {
  require_index(index, list.size());
  return list[index];
}

/// Null past the end too.
const Value* if_present(const std::vector<std::optional<Value>>& values, size_t index) {
  return index < values.size() && values[index] ? &*values[index] : nullptr;
}

std::unique_ptr<ValueInfo> input_type(const KernelInfo& info, size_t index) {
  const CustomNode::Input& input = at(info.node.inputs, index);
  return owned(
      ValueInfo{"", input.type, input.shape ? std::optional(axes_of(*input.shape)) : std::nullopt});
}

const Value* constant_input(const KernelInfo& info, size_t index, int& is_constant) {
  const Value* value = if_present(info.constants, index);
  is_constant = value != nullptr ? 1 : 0;
  return value;
}

Value* make_output(KernelContext& context, size_t index, const int64_t* sizes, size_t rank) {
  if (index >= context.outputs.size() || context.info.node.output_names[index].empty()) {
    return nullptr;
  }
  const Shape shape(listed(sizes, rank).begin(), listed(sizes, rank).end());
  std::optional<Value>& output = context.outputs[index];
  if (!output) {
    output = allocate_tensor(context.info.output_types[index], shape, allocator_at({}));
  } else if (output->shape != shape) {
    fail(ErrorCode::invalid_argument, "output {} was asked for with another shape before", index);
  }
  return &*output;
}

void run_in_parallel(const KernelContext& context, void (*task)(void*, size_t), size_t count,
                     size_t most_threads, void* user_data) {
  // What a heartbeat throws could not pass through the operator's own code.
  const Interruption shield;
  const size_t threads = context.info.surroundings->threads;
  parallel_for(static_cast<int>(most_threads == 0 ? threads : std::min(threads, most_threads)),
               static_cast<int64_t>(count),
               [&](int64_t index, int /*slot*/) { task(user_data, index); });
}

}  // namespace

Slots kernel_slots() {
  using Info = const KernelInfo&;
  using Context = const KernelContext&;
  return {
      checked<attribute<float>>("KernelInfoGetAttribute_float"),
      checked<attribute<int64_t>>("KernelInfoGetAttribute_int64"),
      checked("KernelInfoGetAttribute_string",
              [](Info info, std::string_view name, char* buffer, size_t& size) {
                fill_text(attribute<std::string>(info, name), buffer, size);
              }),
      checked<tensor_attribute>("KernelInfoGetAttribute_tensor"),
      checked<fill_numbers<float>>("KernelInfoGetAttributeArray_float"),
      checked<fill_numbers<int64_t>>("KernelInfoGetAttributeArray_int64"),
      checked<list_texts>("KernelInfoGetAttributeArray_string"),

      checked(
          "KernelInfo_GetNodeName",
          [](Info info, char* buffer, size_t& size) { fill_text(info.node.name, buffer, size); }),
      checked("KernelInfo_GetOperatorDomain",
              [](Info info, char* buffer, size_t& size) { fill_text(info.domain, buffer, size); }),
      checked("KernelInfo_GetOperatorType",
              [](Info info, char* buffer, size_t& size) {
                fill_text(info.operator_name, buffer, size);
              }),
      checked("KernelInfo_GetOperatorSinceVersion", [](Info info) { return info.first_opset; }),
      checked("KernelInfo_GetInputCount", [](Info info) { return info.node.inputs.size(); }),
      checked("KernelInfo_GetOutputCount", [](Info info) { return info.output_types.size(); }),
      checked("KernelInfo_GetInputName",
              [](Info info, size_t index, char* buffer, size_t& size) {
                fill_text(at(info.node.inputs, index).name, buffer, size);
              }),
      checked("KernelInfo_GetOutputName",
              [](Info info, size_t index, char* buffer, size_t& size) {
                fill_text(at(info.node.output_names, index), buffer, size);
              }),
      checked<input_type>("KernelInfo_GetInputTypeInfo"),
      checked("KernelInfo_GetOutputTypeInfo",
              [](Info info, size_t index) {
                return owned(ValueInfo{"", at(info.output_types, index), {}});
              }),
      checked<constant_input>("KernelInfoGetConstantInput_tensor"),
      checked("KernelInfo_GetConfigEntries",
              [](Info info) { return std::make_unique<Pairs>(info.surroundings->entries); }),
      checked("KernelInfo_GetLogger", [](Info info) { return &info.surroundings->logger; }),
      checked("KernelInfoGetAllocator", [](Info, int) { return &allocator_at({}); }),
      checked("CopyKernelInfo", [](Info info) { return owned(info); }),
      releases<KernelInfo>("ReleaseKernelInfo"),

      checked("KernelContext_GetInputCount", [](Context context) { return context.inputs.size(); }),
      checked("KernelContext_GetOutputCount",
              [](Context context) { return context.outputs.size(); }),
      checked("KernelContext_GetInput",
              [](Context context, size_t index) { return if_present(context.inputs, index); }),
      checked<make_output>("KernelContext_GetOutput"),
      checked("KernelContext_GetLogger",
              [](Context context) { return &context.info.surroundings->logger; }),
      checked("KernelContext_GetAllocator",
              [](Context, const MemoryInfo& memory) { return &allocator_for(memory); }),
      checked("KernelContext_GetScratchBuffer",
              [](Context, const MemoryInfo& memory, size_t bytes) {
                return allocate(allocator_for(memory), bytes);
              }),
      checked<run_in_parallel>("KernelContext_ParallelFor"),
      // It runs on the host, which has no stream.
      checked("KernelContext_GetGPUComputeStream", [](Context) -> void* { return nullptr; }),
      checked("KernelContext_GetSyncStream", [](Context) -> void* { return nullptr; }),
  };
}

}  // namespace tenon::ort
