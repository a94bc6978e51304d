// Memory, tensors, strings, sequences and maps.

#include <array>

#include "client.h"

namespace {

constexpr auto floats = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;

void show_memory_info(const OrtMemoryInfo* memory) {
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_NPU;
  api->MemoryInfoGetDeviceType(memory, &device);
  show(get<const char*>(api->MemoryInfoGetName, memory), get<int>(api->MemoryInfoGetId, memory),
       get<OrtMemType>(api->MemoryInfoGetMemType, memory),
       get<OrtAllocatorType>(api->MemoryInfoGetType, memory), device,
       api->MemoryInfoGetDeviceMemType(memory), api->MemoryInfoGetVendorId(memory));
}

/// An allocator of the caller's, which counts the blocks that it has out.
struct CountingAllocator : OrtAllocator {
  CountingAllocator() : OrtAllocator{} {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* self, size_t bytes) {
      ++static_cast<CountingAllocator*>(self)->blocks;
      return std::malloc(bytes);
    };
    Free = [](OrtAllocator* self, void* block) {
      --static_cast<CountingAllocator*>(self)->blocks;
      std::free(block);
    };
    Info = [](const OrtAllocator*) {
      return get<const OrtMemoryInfo*>(api->AllocatorGetInfo, allocator());
    };
  }

  int blocks = 0;
};

void show_own_allocator() {
  CountingAllocator own;
  const Sizes shape = {2, 2};
  auto* made = get<OrtValue*>(api->CreateTensorAsOrtValue, &own, shape.data(), 2, floats);
  void* block = get<void*>(api->AllocatorAlloc, &own, 16);
  auto* adopted = get<OrtValue*>(api->CreateTensorWithDataAndDeleterAsOrtValue, &own, block, 16,
                                 shape.data(), 2, floats);
  show("blocks", own.blocks);
  api->ReleaseValue(made);
  api->ReleaseValue(adopted);
  show("blocks", own.blocks);
  ok(api->RegisterAllocator(environment(), &own));
  ok(api->UnregisterAllocator(environment(), own.Info(&own)));
}

void show_pairs() {
  OrtKeyValuePairs* pairs = nullptr;
  api->CreateKeyValuePairs(&pairs);
  api->AddKeyValuePair(pairs, "a", "1");
  api->AddKeyValuePair(pairs, "b", "2");
  api->AddKeyValuePair(pairs, "b", "3");
  api->RemoveKeyValuePair(pairs, "a");
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  api->GetKeyValuePairs(pairs, &keys, &values, &count);
  show(count, keys[0], values[0], api->GetKeyValue(pairs, "b"),
       api->GetKeyValue(pairs, "a") == nullptr);
  api->ReleaseKeyValuePairs(pairs);
}

void show_made_up_shape() {
  auto* info = get<OrtTensorTypeAndShapeInfo*>(api->CreateTensorTypeAndShapeInfo);
  const Sizes shape = {-1, 3};
  std::array<const char*, 2> names = {"batch", ""};
  ok(api->SetTensorElementType(info, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2));
  ok(api->SetDimensions(info, shape.data(), 2));
  ok(api->SetSymbolicDimensions(info, names.data(), 2));
  names = {};
  ok(api->GetSymbolicDimensions(info, names.data(), 2));
  show(get<ONNXTensorElementDataType>(api->GetTensorElementType, info), names[0],
       api->TensorTypeAndShape_HasShape(info));
  api->ReleaseTensorTypeAndShapeInfo(info);
}

/// Elements of less than a byte are packed, also when their number is odd.
void show_packed(const OrtMemoryInfo* memory) {
  std::array<uint8_t, 3> codes = {0x21, 0xF7, 0x08};
  const int64_t count = 5;
  auto* input = get<OrtValue*>(api->CreateTensorWithDataAsOrtValue, memory, codes.data(), 3, &count,
                               1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4);
  OrtSession* session = load("nibbles.onnx");
  run(session, {"codes"}, {input}, {"numbers", "halved"});
  api->ReleaseSession(session);
}

OrtValue* make_container(const std::vector<OrtValue*>& parts, ONNXType kind) {
  auto* whole = get<OrtValue*>(api->CreateValue, parts.data(), parts.size(), kind);
  for (OrtValue* part : parts) {
    api->ReleaseValue(part);
  }
  auto* type = get<OrtTypeInfo*>(api->GetTypeInfo, whole);
  show(describe(whole), get<ONNXType>(api->GetOnnxTypeFromTypeInfo, type));
  api->ReleaseTypeInfo(type);
  return whole;
}

OrtValue* make_map() {
  return make_container({make_strings({"a", "c"}), make_floats({2}, {5, 7})}, ONNX_TYPE_MAP);
}

}  // namespace

void show_memory() {
  auto* host = get<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtArenaAllocator, OrtMemTypeDefault);
  auto* same =
      get<OrtMemoryInfo*>(api->CreateMemoryInfo, "Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault);
  auto* card =
      get<OrtMemoryInfo*>(api->CreateMemoryInfo, "Cuda", OrtDeviceAllocator, 1, OrtMemTypeDefault);
  auto* newer = get<OrtMemoryInfo*>(api->CreateMemoryInfo_V2, "Cuda", OrtMemoryInfoDeviceType_GPU,
                                    0x10DE, 2, OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
  show(get<int>(api->CompareMemoryInfo, host, same), get<int>(api->CompareMemoryInfo, host, card));
  OrtMemoryInfo* unknown = nullptr;
  show(
      code_of(api->CreateMemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault, &unknown)));
  show_memory_info(get<const OrtMemoryInfo*>(api->AllocatorGetInfo, allocator()));
  show(get<OrtAllocator*>(api->GetSharedAllocator, environment(), host) != nullptr);
  api->ReleaseKeyValuePairs(get<OrtKeyValuePairs*>(api->AllocatorGetStats, allocator()));

  const char* key = "max_mem";
  const size_t most = 1 << 20;
  auto* arena = get<OrtArenaCfg*>(api->CreateArenaCfg, most, 0, -1, -1);
  auto* other_arena = get<OrtArenaCfg*>(api->CreateArenaCfgV2, &key, &most, 1);
  ok(api->CreateAndRegisterAllocator(environment(), host, arena));
  ok(api->UnregisterAllocator(environment(), host));
  ok(api->CreateAndRegisterAllocatorV2(environment(), "CPUExecutionProvider", host, other_arena,
                                       nullptr, nullptr, 0));
  ok(api->UnregisterAllocator(environment(), host));
  api->ReleaseArenaCfg(arena);
  api->ReleaseArenaCfg(other_arena);
  for (OrtMemoryInfo* memory : {host, same, card, newer}) {
    show_memory_info(memory);
    api->ReleaseMemoryInfo(memory);
  }
  show_own_allocator();
  show_pairs();
  OrtStatus* status = api->CreateStatus(ORT_NO_MODEL, "made up");
  show(api->GetErrorMessage(status));
  show(code_of(status));
}

void show_tensors() {
  auto* memory =
      get<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault);
  std::vector<float> numbers = {1, 2, 3, 4, 5, 6};
  const Sizes shape = {2, 3};
  auto* wrapped = get<OrtValue*>(api->CreateTensorWithDataAsOrtValue, memory, numbers.data(), 24,
                                 shape.data(), 2, floats);
  const Sizes inside = {1, 1};
  *static_cast<float*>(get<void*>(api->TensorAt, wrapped, inside.data(), 2)) = 50;
  show(numbers, describe(wrapped), get<size_t>(api->GetTensorSizeInBytes, wrapped),
       get<int>(api->IsSparseTensor, wrapped));
  show_memory_info(get<const OrtMemoryInfo*>(api->GetTensorMemoryInfo, wrapped));
  ONNXTensorElementDataType type{};
  const int64_t* sizes = nullptr;
  const auto rank =
      get<size_t>(api->GetTensorElementTypeAndShapeDataReference, wrapped, &type, &sizes);
  show(type, Sizes(sizes, sizes + rank));
  auto* whole_type = get<OrtTypeInfo*>(api->GetTypeInfo, wrapped);
  show(describe(whole_type));
  api->ReleaseTypeInfo(whole_type);

  void* address = nullptr;
  OrtValue* wrong = nullptr;
  const Sizes negative = {-1};
  show(code_of(api->TensorAt(wrapped, shape.data(), 2, &address)),
       code_of(api->TensorAt(wrapped, inside.data(), 1, &address)));
  show(code_of(api->CreateTensorWithDataAsOrtValue(memory, numbers.data(), 23, shape.data(), 2,
                                                   floats, &wrong)),
       fails(api->CreateTensorAsOrtValue(allocator(), negative.data(), 1, floats, &wrong)));
  for (OrtValue* value : {wrapped, make_floats({}, {7}), make_floats({0, 3}, {})}) {
    show(describe(value));
    api->ReleaseValue(value);
  }
  show_made_up_shape();
  show_packed(memory);
  api->ReleaseMemoryInfo(memory);
}

void show_strings() {
  OrtValue* texts = make_strings({"one", "", "größer than any string that fits in place"});
  ok(api->FillStringTensorElement(texts, "two", 1));
  std::string("three").copy(get<char*>(api->GetResizedStringTensorElementBuffer, texts, 0, 5), 5);
  std::string all(get<size_t>(api->GetStringTensorDataLength, texts), ' ');
  std::vector<size_t> offsets(3);
  ok(api->GetStringTensorContent(texts, all.data(), all.size(), offsets.data(), 3));
  show(all, offsets);
  size_t length = 0;
  show(fails(api->GetStringTensorContent(texts, all.data(), 4, offsets.data(), 3)),
       fails(api->GetStringTensorContent(texts, all.data(), all.size(), offsets.data(), 2)),
       fails(api->GetStringTensorElement(texts, 1, 0, all.data())),
       code_of(api->GetStringTensorElementLength(texts, 3, &length)),
       code_of(api->FillStringTensorElement(texts, "four", 3)));
  OrtSession* session = load("strings.onnx");
  run(session, {"text"}, {texts}, {"doubled"});
  api->ReleaseSession(session);
}

void show_containers() {
  api->ReleaseValue(make_container({make_map(), make_map()}, ONNX_TYPE_SEQUENCE));
  OrtSession* session = load("containers.onnx");
  const std::vector<const char*> outputs = {"longer", "emptied", "scores", "same"};
  const auto make_sequence = [] {
    return make_container({make_floats({2}, {1, 2})}, ONNX_TYPE_SEQUENCE);
  };
  run(session, {"pages", "counts", "maybe"}, {make_sequence(), make_map(), make_floats({1}, {9})},
      outputs);
  run(session, {"pages", "counts"}, {make_sequence(), make_map()}, outputs);
  api->ReleaseSession(session);

  const std::vector<OrtValue*> mixed = {make_floats({1}, {1}), make_strings({"a"})};
  OrtValue* wrong = nullptr;
  size_t count = 0;
  show(fails(api->CreateValue(mixed.data(), 2, ONNX_TYPE_SEQUENCE, &wrong)),
       fails(api->CreateValue(mixed.data(), 1, ONNX_TYPE_MAP, &wrong)),
       fails(api->GetValueCount(mixed[0], &count)));
  show("float keys", fails(api->CreateValue(mixed.data(), 2, ONNX_TYPE_MAP, &wrong)));
  for (OrtValue* value : mixed) {
    api->ReleaseValue(value);
  }
}
