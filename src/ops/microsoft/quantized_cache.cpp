#include "ops/microsoft/quantized_cache.h"

#include "ops/elementwise/conversion.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/view_types.h"

namespace tenon::cached {
namespace {

using enum ElementType;

constexpr double nibble_offset = 8;

Term rounded(Term x, double lowest, double highest) {
  return clamp(apply(Opcode::round, x), x.constant(lowest), x.constant(highest));
}

}  // namespace

bool is_quantized(const Attributes& attributes) {
  const auto asks = [&](std::string_view name) {
    return choice_attribute<int>(attributes, name, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) != 0;
  };
  if (asks("k_quant_type") != asks("v_quant_type")) {
    reject("its keys and values must both be quantised, or neither");
  }
  return asks("k_quant_type");
}

Dim stored_size(ElementType cache, const Dim& head_size) {
  if (cache == uint8 && head_size.is_constant() && head_size.value() % 2 != 0) {
    reject("a cache of 4 bits needs an even head size, not {}", head_size.value());
  }
  return cache == uint8 ? floor_div(head_size, 2) : head_size;
}

void check_quantized(const Inference& inference, ElementType cache, size_t first_scale,
                     const Dim& channels) {
  if (cache != int8 && cache != uint8 && cache != float8e4m3fn) {
    reject("a quantised cache must be int8, uint8 or float8e4m3fn, not {}", name_of(cache));
  }
  for (const size_t index : {first_scale, first_scale + 1}) {
    if (!inference.has(index)) {
      reject("a quantised cache needs k_scale and v_scale");
    }
    const Dim count = product(inference.shape(index));
    if (inference.input(index).type != float32 ||
        (known_to_differ(count, 1) && known_to_differ(count, channels))) {
      reject("a scale of the cache is {}, and must hold 1 or {} of float32",
             inference.input(index).description(), channels.to_string());
    }
  }
}

View quantize_rows(Recorder& recorder, const View& rows, const View& scale, ElementType cache) {
  View codes = recorder.map({rows, scale}, [&](std::span<const Term> terms) {
    const Term x = cast(terms[0], float32) / terms[1];
    if (cache == float8e4m3fn) {
      return cast_saturating(x, cache);
    }
    return cache == int8 ? cast(rounded(x, -128, 127), int8) : rounded(x, -8, 7) + nibble_offset;
  });
  if (cache != uint8) {
    return codes;
  }
  const auto every_other = [&](int64_t first) {
    return slice(codes, codes.rank() - 1, first, codes.extent(-1) / 2, 2);
  };
  return recorder.map({every_other(0), every_other(1)}, [](std::span<const Term> terms) {
    return cast(terms[0] + terms[1] * 16, uint8);
  });
}

View dequantize_rows(Recorder& recorder, const View& codes, const View& scale, ElementType type) {
  View numbers = codes;
  if (codes.type == uint8) {
    Shape shape = codes.shape;
    shape.back() *= 2;
    numbers = recorder.allocate(float32, shape);
    for (const int64_t half : {0, 1}) {
      const View nibbles = recorder.map({codes}, [&](std::span<const Term> terms) {
        const Term byte = cast(terms[0], float32);
        const Term high = apply(Opcode::floor, byte * (1.0 / 16));
        return (half == 1 ? high : byte - high * 16) + -nibble_offset;
      });
      recorder.copy(nibbles, slice(numbers, codes.rank() - 1, half, codes.extent(-1), 2));
    }
  }
  return recorder.map({numbers, scale}, [&](std::span<const Term> terms) {
    return cast(cast(terms[0], float32) * terms[1], type);
  });
}

void store_rows(Recorder& recorder, const View& rows, const View& places, int64_t axis,
                const View& cache) {
  if (rows.size() == 0) {
    return;
  }
  Scatter scatter{.axes = {{cache.shape[axis], cache.strides[axis]}}};
  View updates = rows;
  View indices = broadcast_to(places, rows.shape);
  Layout targets{cache.type, rows.shape, cache.strides};
  targets.strides[axis] = 0;
  merge_axes({&updates, &indices, &targets});
  scatter.strides = targets.strides;
  recorder.emit(std::move(scatter), {updates, indices}, reinterpret(cache, {cache.size()}));
}

}  // namespace tenon::cached
