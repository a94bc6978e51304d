#include "ort/types.h"

#include <array>

#include "base/shape.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

using Container = Wrapping::Container;

/// ONNX Runtime took these up in another order than the standard's.
constexpr int first_renumbered = 24;
constexpr std::array renumbered = {ElementType::uint2, ElementType::int2, ElementType::float8e8m0};

std::span<const Axis> axes_in(const ValueInfo& info) {
  return info.shape ? std::span(*info.shape) : std::span<const Axis>();
}

template <ValueKind kind>
const ValueInfo* cast_to(const ValueInfo& info) {
  return kind_of(info.wrapping) == kind ? &info : nullptr;
}

/// The type inside the outermost container.
std::unique_ptr<ValueInfo> content_of(const ValueInfo& info) {
  auto content = owned(ValueInfo{"", info.type, info.shape, info.wrapping});
  Wrapping& wrapping = content->wrapping;
  if (wrapping.is_optional) {
    wrapping.is_optional = false;
  } else if (wrapping.container == Container::sequence_of_maps) {
    wrapping.container = Container::map;
  } else {
    wrapping = {};
  }
  return content;
}

void get_sizes(const ValueInfo& info, int64_t* sizes, size_t count) {
  for (size_t axis = 0; axis < std::min(count, axes_in(info).size()); ++axis) {
    listed(sizes, count)[axis] = axes_in(info)[axis].size.value_or(-1);
  }
}

void get_axis_names(const ValueInfo& info, const char** names, size_t count) {
  for (size_t axis = 0; axis < std::min(count, axes_in(info).size()); ++axis) {
    listed(names, count)[axis] = axes_in(info)[axis].name.c_str();
  }
}

void set_axis_names(ValueInfo& info, const char* const* names, size_t count) {
  std::vector<Axis>& axes = info.shape ? *info.shape : info.shape.emplace();
  axes.resize(std::max(count, axes.size()));
  for (size_t axis = 0; axis < count; ++axis) {
    axes[axis].name = &required(listed(names, count)[axis]);
  }
}

/// It is -1 if an axis is free.
int64_t count_elements(const ValueInfo& info) {
  int64_t count = 1;
  for (const Axis& axis : axes_in(info)) {
    if (!axis.size) {
      return -1;
    }
    count = checked_multiply(count, *axis.size);
  }
  return count;
}

size_t get_denotation(const ValueInfo& info, const char*& text) {
  text = info.denotation.c_str();
  return info.denotation.size();
}

}  // namespace

ElementType element_type_from(TypeNumber number) {
  const int value = static_cast<int>(number);
  if (value < 0 || value >= first_renumbered + std::ssize(renumbered)) {
    fail(ErrorCode::invalid_argument, "{} is not an element type", value);
  }
  return value < first_renumbered ? static_cast<ElementType>(value)
                                  : renumbered[value - first_renumbered];
}

TypeNumber number_of(ElementType type) {
  if (static_cast<int>(type) < first_renumbered) {
    return static_cast<TypeNumber>(type);
  }
  const auto found = std::ranges::find(renumbered, type);
  if (found == renumbered.end()) {
    fail(ErrorCode::not_implemented, "ONNX Runtime's C ABI has no number for {}", name_of(type));
  }
  return static_cast<TypeNumber>(first_renumbered + (found - renumbered.begin()));
}

ValueKind kind_of(const Wrapping& wrapping) {
  if (wrapping.is_optional) {
    return ValueKind::optional;
  }
  if (wrapping.container == Container::none) {
    return ValueKind::tensor;
  }
  return wrapping.container == Container::map ? ValueKind::map : ValueKind::sequence;
}

std::vector<Axis> axes_of(std::span<const int64_t> sizes) {
  std::vector<Axis> axes;
  axes.reserve(sizes.size());
  for (const int64_t size : sizes) {
    axes.push_back({size < 0 ? std::nullopt : std::optional(size), ""});
  }
  return axes;
}

Slots type_slots() {
  return {
      checked("GetOnnxTypeFromTypeInfo",
              [](const ValueInfo& info) { return kind_of(info.wrapping); }),
      checked<get_denotation>("GetDenotationFromTypeInfo"),
      checked<cast_to<ValueKind::tensor>>("CastTypeInfoToTensorInfo"),
      checked<cast_to<ValueKind::sequence>>("CastTypeInfoToSequenceTypeInfo"),
      checked<cast_to<ValueKind::map>>("CastTypeInfoToMapTypeInfo"),
      checked<cast_to<ValueKind::optional>>("CastTypeInfoToOptionalTypeInfo"),
      checked<content_of>("GetSequenceElementType"),
      checked<content_of>("GetMapValueType"),
      checked<content_of>("GetOptionalContainedTypeInfo"),
      checked("GetMapKeyType",
              [](const ValueInfo& info) { return number_of(info.wrapping.key_type); }),
      releases<ValueInfo>("ReleaseTypeInfo"),
      releases<ValueInfo>("ReleaseTensorTypeAndShapeInfo"),
      releases<ValueInfo>("ReleaseSequenceTypeInfo"),
      releases<ValueInfo>("ReleaseMapTypeInfo"),

      checked("CreateTensorTypeAndShapeInfo", [] { return owned(ValueInfo()); }),
      checked("SetTensorElementType",
              [](ValueInfo& info, TypeNumber type) { info.type = element_type_from(type); }),
      checked("SetDimensions", [](ValueInfo& info, const int64_t* sizes,
                                  size_t count) { info.shape = axes_of(listed(sizes, count)); }),
      checked<set_axis_names>("SetSymbolicDimensions"),
      checked("GetTensorElementType", [](const ValueInfo& info) { return number_of(info.type); }),
      checked("GetDimensionsCount", [](const ValueInfo& info) { return axes_in(info).size(); }),
      checked<get_sizes>("GetDimensions"),
      checked<get_axis_names>("GetSymbolicDimensions"),
      checked("GetTensorShapeElementCount",
              [](const ValueInfo& info) { return static_cast<size_t>(count_elements(info)); }),
      plain(
          "TensorTypeAndShape_HasShape",
          +[](const ValueInfo* info) { return info->shape.has_value(); }),
  };
}

}  // namespace tenon::ort
