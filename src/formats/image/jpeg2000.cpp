// JPEG 2000, through OpenJPEG 2.

#include <array>
#include <cmath>
#include <cstdio>

#include "formats/image/readers.h"

#ifdef TENON_HAS_OPENJPEG
#include <openjpeg.h>
#endif

namespace tenon::codecs {

#ifdef TENON_HAS_OPENJPEG
namespace {

constexpr std::string_view format_name = "JPEG 2000";

template <typename T>
using Handle = std::unique_ptr<T, void (*)(T*)>;
using Message = std::array<char, 200>;

struct OpenJpeg {
  SharedLibrary library = load_codec(format_name, "libopenjp2.so.7", "libopenjp2-7");
  TENON_CODEC_FUNCTION(opj_create_decompress);
  TENON_CODEC_FUNCTION(opj_destroy_codec);
  TENON_CODEC_FUNCTION(opj_set_error_handler);
  TENON_CODEC_FUNCTION(opj_set_default_decoder_parameters);
  TENON_CODEC_FUNCTION(opj_setup_decoder);
  TENON_CODEC_FUNCTION(opj_stream_default_create);
  TENON_CODEC_FUNCTION(opj_stream_destroy);
  TENON_CODEC_FUNCTION(opj_stream_set_user_data);
  TENON_CODEC_FUNCTION(opj_stream_set_user_data_length);
  TENON_CODEC_FUNCTION(opj_stream_set_read_function);
  TENON_CODEC_FUNCTION(opj_stream_set_skip_function);
  TENON_CODEC_FUNCTION(opj_stream_set_seek_function);
  TENON_CODEC_FUNCTION(opj_read_header);
  TENON_CODEC_FUNCTION(opj_decode);
  TENON_CODEC_FUNCTION(opj_image_destroy);
};

void connect(const OpenJpeg& open_jpeg, opj_stream_t* stream, Cursor& cursor) {
  open_jpeg.opj_stream_set_user_data(stream, &cursor, nullptr);
  open_jpeg.opj_stream_set_user_data_length(stream, cursor.file.size());
  open_jpeg.opj_stream_set_read_function(stream, [](void* bytes, size_t count, void* user) {
    const size_t found = static_cast<Cursor*>(user)->read(bytes, count);
    return found > 0 ? found : static_cast<size_t>(-1);
  });
  open_jpeg.opj_stream_set_skip_function(stream, [](int64_t count, void* user) {
    static_cast<Cursor*>(user)->position += count;
    return count;
  });
  open_jpeg.opj_stream_set_seek_function(stream, [](int64_t position, void* user) {
    static_cast<Cursor*>(user)->position = position;
    return 1;
  });
}

/// A component may have fewer samples than the image has pixels.
void copy_component(const opj_image_comp_t& component, int64_t channel, Tensor& pixels) {
  if (component.data == nullptr || component.w == 0 || component.h == 0 || component.dy == 0 ||
      component.dx == 0 || component.prec == 0 || component.prec > 31) {
    fail_damaged(format_name, "a component is damaged");
  }
  const int64_t levels = int64_t{1} << component.prec;
  const int64_t shift = component.sgnd != 0 ? levels / 2 : 0;
  std::uint8_t* target = pixels.values<std::uint8_t>().data() + channel;
  for (int64_t y = 0; y < pixels.shape()[0]; ++y) {
    const int64_t row = std::min<int64_t>(y / component.dy, component.h - 1);
    for (int64_t x = 0; x < pixels.shape()[1]; ++x) {
      const int64_t column = std::min<int64_t>(x / component.dx, component.w - 1);
      *target = to_eight_bits(component.data[row * component.w + column] + shift, levels - 1);
      target += 3;
    }
  }
}

void luma_and_chroma_to_rgb(std::span<std::uint8_t> samples) {
  for (size_t pixel = 0; pixel < samples.size(); pixel += 3) {
    const double luma = samples[pixel];
    const double blue = samples[pixel + 1] - 128.0;
    const double red = samples[pixel + 2] - 128.0;
    const std::array colors = {luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red,
                               luma + 1.772 * blue};
    for (size_t channel = 0; channel < 3; ++channel) {
      samples[pixel + channel] = to_eight_bits(std::llround(colors[channel]), 255);
    }
  }
}

}  // namespace

Tensor decode_jpeg2000(Bytes file) {
  static const OpenJpeg open_jpeg;
  Message message{"it is damaged"};
  Cursor cursor{file};
  const Handle<opj_stream_t> stream(open_jpeg.opj_stream_default_create(1),
                                    open_jpeg.opj_stream_destroy);
  const Handle<opj_codec_t> codec(
      open_jpeg.opj_create_decompress(file[0] == 0 ? OPJ_CODEC_JP2 : OPJ_CODEC_J2K),
      open_jpeg.opj_destroy_codec);
  if (stream == nullptr || codec == nullptr) {
    throw std::bad_alloc();
  }
  connect(open_jpeg, stream.get(), cursor);
  const auto keep_message = [](const char* text, void* user) {
    std::sscanf(text, "%199[^\n]", static_cast<Message*>(user)->data());
  };
  open_jpeg.opj_set_error_handler(codec.get(), keep_message, &message);
  opj_dparameters_t parameters{};
  open_jpeg.opj_set_default_decoder_parameters(&parameters);
  opj_image_t* header = nullptr;
  const bool has_header = open_jpeg.opj_setup_decoder(codec.get(), &parameters) != 0 &&
                          open_jpeg.opj_read_header(stream.get(), codec.get(), &header) != 0;
  const Handle<opj_image_t> picture(header, open_jpeg.opj_image_destroy);
  if (!has_header) {
    fail_damaged(format_name, message.data());
  }
  Tensor pixels =
      allocate_pixels(int64_t{picture->y1} - picture->y0, int64_t{picture->x1} - picture->x0);
  // Each sample has 32 bits in its tile, and again in the picture.
  const Reservation samples = reserve_for_library(pixels, 8 * int64_t{picture->numcomps});
  if (open_jpeg.opj_decode(codec.get(), stream.get(), picture.get()) == 0 ||
      picture->numcomps == 0) {
    fail_damaged(format_name, message.data());
  }
  if (picture->color_space > OPJ_CLRSPC_SYCC) {
    fail_damaged(format_name, "its colours are neither grey, RGB nor YCbCr");
  }
  const bool is_grey = picture->numcomps < 3;
  for (int64_t channel = 0; channel < 3; ++channel) {
    copy_component(picture->comps[is_grey ? 0 : channel], channel, pixels);
  }
  if (!is_grey && picture->color_space == OPJ_CLRSPC_SYCC) {
    luma_and_chroma_to_rgb(pixels.values<std::uint8_t>());
  }
  return pixels;
}
#else
Tensor decode_jpeg2000(Bytes /*file*/) {
  fail_unbuilt("JPEG 2000", "libopenjp2-7-dev");
}
#endif

}  // namespace tenon::codecs
