// ImageDecoder.

#include "base/threads/interruption.h"
#include "formats/image/decode.h"
#include "ops/framework/computation.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

enum class PixelFormat : std::uint8_t { rgb, bgr, grey };

PixelFormat format_of(const Attributes& attributes) {
  return static_cast<PixelFormat>(
      image::choice_of(attributes, "pixel_format", {"RGB", "BGR", "Grayscale"}));
}

ElementType decoded_type(const Inference& inference) {
  require_one_type(ElementType::uint8, inference.input(0).type);
  return ElementType::uint8;
}

void decoded_shape(Inference& inference) {
  const int64_t channels = format_of(inference.attributes) == PixelFormat::grey ? 1 : 3;
  inference.set_shape({Dim::unknown_size(), Dim::unknown_size(), channels});
}

/// ITU-R 601 luma, whose weights 0.299, 0.587 and 0.114 have 16 fractional bits here.
Tensor to_grey(const Tensor& colors) {
  Tensor result(ElementType::uint8, {colors.shape()[0], colors.shape()[1], 1});
  const std::uint8_t* pixel = colors.values<std::uint8_t>().data();
  for (std::uint8_t& grey : result.values<std::uint8_t>()) {
    grey = (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
    pixel += 3;
  }
  return result;
}

Tensor decode_as(PixelFormat format, const Tensor& file) {
  Tensor pixels = codecs::decode(file.values<std::uint8_t>());
  const std::span<std::uint8_t> samples = pixels.values<std::uint8_t>();
  for (size_t pixel = 0; format == PixelFormat::bgr && pixel < samples.size(); pixel += 3) {
    std::swap(samples[pixel], samples[pixel + 2]);
  }
  return format == PixelFormat::grey ? to_grey(pixels) : pixels;
}

void compute_decoded(Computation& computation) {
  const auto pixels = std::make_shared<Tensor>();
  Interruption::run_abandonable(
      [pixels, format = format_of(computation.attributes()), file = computation.tensor(0).clone()] {
        *pixels = decode_as(format, file);
      });
  computation.results = {std::exchange(*pixels, {})};
}

}  // namespace

constexpr auto image_decoder_table = std::to_array<Operator>({
    {.name = "ImageDecoder",
     .attributes = "pixel_format",
     .traits = {.host_reason = shape_from_data},
     .type = decoded_type,
     .shape = decoded_shape,
     .compute = compute_decoded},
});
extern constexpr OperatorTable image_decoder_operators = image_decoder_table;

}  // namespace tenon
