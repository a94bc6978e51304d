// What the TypeScript in src/ calls. src/core.d.ts has the types of the arguments and results.

#ifdef __EMSCRIPTEN__

#include <emscripten/bind.h>
#include <emscripten/val.h>
#include <tenon/tenon.h>

#include <deque>

namespace tenon::web {
namespace {

using emscripten::val;
using emscripten::vecFromJSArray;

/// It is valid only until the memory next grows.
val view_of(const void* start, size_t bytes) {
  return val(emscripten::typed_memory_view(bytes, static_cast<const std::uint8_t*>(start)));
}

std::vector<std::byte> copy_in(const val& bytes) {
  const auto length = bytes["length"].as<double>();
  if (length > PTRDIFF_MAX) {
    throw std::bad_alloc();
  }
  std::vector<std::byte> copy(static_cast<size_t>(length));
  view_of(copy.data(), copy.size()).call<void>("set", bytes);
  return copy;
}

/// Sizes cross as doubles, which JavaScript has checked to be whole.
std::int64_t size_from(const val& number) {
  return static_cast<std::int64_t>(number.as<double>());
}

Tensor tensor_from(const val& given) {
  const auto type = static_cast<ElementType>(given["type"].as<int>());
  Shape shape;
  for (const val& size : vecFromJSArray<val>(given["dims"])) {
    shape.push_back(size_from(size));
  }
  const val data = given["data"];
  if (type == ElementType::string) {
    return Tensor::from_strings(shape, vecFromJSArray<std::string>(data));
  }
  Tensor tensor(type, shape);
  if (data["length"].as<double>() != tensor.byte_size()) {
    throw Error(ErrorCode::invalid_argument, "a tensor's data does not fit its type and shape");
  }
  view_of(tensor.data(), tensor.byte_size()).call<void>("set", data);
  return tensor;
}

val to_javascript(const Tensor& tensor) {
  val result = val::object();
  result.set("type", static_cast<int>(tensor.type()));
  result.set("dims", val::array(std::vector<double>(tensor.shape().begin(), tensor.shape().end())));
  if (tensor.type() == ElementType::string) {
    const std::vector<std::string> strings(tensor.strings().begin(), tensor.strings().end());
    result.set("data", val::array(strings));
  } else {
    result.set("data", view_of(tensor.data(), tensor.byte_size()).call<val>("slice"));
  }
  return result;
}

val to_javascript(const ValueInfo& info) {
  val shape = val::array();
  for (const Axis& axis : info.shape.value_or(std::vector<Axis>())) {
    shape.call<void>("push", axis.size ? val(static_cast<double>(*axis.size)) : val(axis.name));
  }
  val result = val::object();
  result.set("name", info.name);
  result.set("isTensor", info.wrapping.container == Wrapping::Container::none);
  result.set("type", static_cast<int>(info.type));
  result.set("shape", shape);
  return result;
}

template <typename Item>
val to_javascript(const std::vector<Item>& items) {
  val array = val::array();
  for (const Item& item : items) {
    array.call<void>("push", to_javascript(item));
  }
  return array;
}

/// An error is returned, since one that is thrown would reach JavaScript without its message.
template <typename Work>
val result_or_error(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return val::global("Error").new_(std::string("out of memory"));
  } catch (const std::exception& error) {
    return val::global("Error").new_(std::string(error.what()));
  }
}

val load(const val& model, const val& settings) {
  return result_or_error([&] {
    SessionOptions options{.threads = 1, .optimize = settings["optimize"].as<bool>()};
    for (const val& entry : vecFromJSArray<val>(settings["axisSizes"])) {
      options.axis_sizes[entry[0].as<std::string>()] = size_from(entry[1]);
    }
    std::deque<std::vector<std::byte>> files;
    for (const val& entry : vecFromJSArray<val>(settings["externalFiles"])) {
      options.external_files[entry[0].as<std::string>()] = files.emplace_back(copy_in(entry[1]));
    }
    return val(Session::from_bytes(copy_in(model), options));
  });
}

val run(const Session& session, const val& feeds, const val& output_names) {
  return result_or_error([&] {
    NamedTensors inputs;
    for (const val& entry : vecFromJSArray<val>(feeds)) {
      inputs[entry[0].as<std::string>()] = tensor_from(entry[1]);
    }
    return to_javascript(session.run(inputs, vecFromJSArray<std::string>(output_names)));
  });
}

}  // namespace

EMSCRIPTEN_BINDINGS(tenon) {
  emscripten::function("load", load);
  emscripten::class_<Session>("Session")
      .function(
          "inputs", +[](const Session& self) { return to_javascript(self.inputs()); })
      .function(
          "outputs", +[](const Session& self) { return to_javascript(self.outputs()); })
      .function(
          "warnings", +[](const Session& self) { return val::array(self.info().warnings); })
      .function("run", run);
}

}  // namespace tenon::web

#endif
