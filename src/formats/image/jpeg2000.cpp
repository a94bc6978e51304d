// JPEG 2000, through OpenJPEG 2.

#include <array>
#include <cmath>
#include <cstdio>

#include "formats/image/readers.h"

namespace tenon::codecs {
namespace {

constexpr std::string_view format_name = "JPEG 2000";

/// OpenJPEG's opj_image_comp_t and opj_image_t.
struct Component {
  std::uint32_t column_step;
  std::uint32_t row_step;
  std::uint32_t width;
  std::uint32_t height;
  std::uint32_t left;
  std::uint32_t top;
  std::uint32_t precision;
  std::uint32_t depth;
  std::uint32_t is_signed;
  std::uint32_t resolutions;
  std::uint32_t reduction;
  std::int32_t* samples;
  std::uint16_t is_alpha;
};

struct Picture {
  std::uint32_t left;
  std::uint32_t top;
  std::uint32_t right;
  std::uint32_t bottom;
  std::uint32_t component_count;
  int color_space;
  Component* components;
};

constexpr int luma_and_chroma = 3;

/// Room for an opj_dparameters_t, which takes some 8 KB. Only its defaults are used.
using Parameters = std::array<std::uint64_t, 2048>;
using Message = std::array<char, 200>;

struct OpenJpeg {
  OpenJpeg() {
    const SharedLibrary library = load_codec(format_name, "libopenjp2.so.7", "libopenjp2-7");
    library.bind(create_codec, "opj_create_decompress");
    library.bind(destroy_codec, "opj_destroy_codec");
    library.bind(on_error, "opj_set_error_handler");
    library.bind(default_parameters, "opj_set_default_decoder_parameters");
    library.bind(set_up, "opj_setup_decoder");
    library.bind(create_stream, "opj_stream_default_create");
    library.bind(destroy_stream, "opj_stream_destroy");
    library.bind(set_user, "opj_stream_set_user_data");
    library.bind(set_length, "opj_stream_set_user_data_length");
    library.bind(on_read, "opj_stream_set_read_function");
    library.bind(on_skip, "opj_stream_set_skip_function");
    library.bind(on_seek, "opj_stream_set_seek_function");
    library.bind(read_header, "opj_read_header");
    library.bind(decode, "opj_decode");
    library.bind(destroy_picture, "opj_image_destroy");
  }

  void* (*create_codec)(int format) = nullptr;
  void (*destroy_codec)(void*) = nullptr;
  int (*on_error)(void* codec, void (*)(const char*, void* user), void* user) = nullptr;
  void (*default_parameters)(Parameters*) = nullptr;
  int (*set_up)(void* codec, Parameters*) = nullptr;
  void* (*create_stream)(int is_input) = nullptr;
  void (*destroy_stream)(void*) = nullptr;
  void (*set_user)(void* stream, void* user, void (*release)(void*)) = nullptr;
  void (*set_length)(void* stream, std::uint64_t) = nullptr;
  void (*on_read)(void* stream, size_t (*)(void* bytes, size_t, void* user)) = nullptr;
  void (*on_skip)(void* stream, int64_t (*)(int64_t, void* user)) = nullptr;
  void (*on_seek)(void* stream, int (*)(int64_t, void* user)) = nullptr;
  int (*read_header)(void* stream, void* codec, Picture**) = nullptr;
  int (*decode)(void* codec, void* stream, Picture*) = nullptr;
  void (*destroy_picture)(Picture*) = nullptr;
};

void connect(const OpenJpeg& open_jpeg, void* stream, Cursor& cursor) {
  open_jpeg.set_user(stream, &cursor, nullptr);
  open_jpeg.set_length(stream, cursor.file.size());
  open_jpeg.on_read(stream, [](void* bytes, size_t count, void* user) {
    const size_t found = static_cast<Cursor*>(user)->read(bytes, count);
    return found > 0 ? found : static_cast<size_t>(-1);
  });
  open_jpeg.on_skip(stream, [](int64_t count, void* user) {
    static_cast<Cursor*>(user)->position += count;
    return count;
  });
  open_jpeg.on_seek(stream, [](int64_t position, void* user) {
    static_cast<Cursor*>(user)->position = position;
    return 1;
  });
}

/// A component may have fewer samples than the image has pixels.
void copy_component(const Component& component, int64_t channel, Tensor& pixels) {
  if (component.samples == nullptr || component.width == 0 || component.height == 0 ||
      component.row_step == 0 || component.column_step == 0 || component.precision == 0 ||
      component.precision > 31) {
    fail_damaged(format_name, "a component is damaged");
  }
  const int64_t levels = int64_t{1} << component.precision;
  const int64_t shift = component.is_signed != 0 ? levels / 2 : 0;
  std::uint8_t* target = pixels.values<std::uint8_t>().data() + channel;
  for (int64_t y = 0; y < pixels.shape()[0]; ++y) {
    const int64_t row = std::min<int64_t>(y / component.row_step, component.height - 1);
    for (int64_t x = 0; x < pixels.shape()[1]; ++x) {
      const int64_t column = std::min<int64_t>(x / component.column_step, component.width - 1);
      *target =
          to_eight_bits(component.samples[row * component.width + column] + shift, levels - 1);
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
  constexpr int bare_stream = 0;
  constexpr int boxed_file = 2;
  Message message{"it is damaged"};
  Cursor cursor{file};
  using Handle = std::unique_ptr<void, void (*)(void*)>;
  const Handle stream(open_jpeg.create_stream(1), open_jpeg.destroy_stream);
  const Handle codec(open_jpeg.create_codec(file[0] == 0 ? boxed_file : bare_stream),
                     open_jpeg.destroy_codec);
  if (stream == nullptr || codec == nullptr) {
    throw std::bad_alloc();
  }
  connect(open_jpeg, stream.get(), cursor);
  const auto keep_message = [](const char* text, void* user) {
    std::sscanf(text, "%199[^\n]", static_cast<Message*>(user)->data());
  };
  open_jpeg.on_error(codec.get(), keep_message, &message);
  Parameters parameters{};
  open_jpeg.default_parameters(&parameters);
  Picture* header = nullptr;
  const bool has_header = open_jpeg.set_up(codec.get(), &parameters) != 0 &&
                          open_jpeg.read_header(stream.get(), codec.get(), &header) != 0;
  const std::unique_ptr<Picture, void (*)(Picture*)> picture(header, open_jpeg.destroy_picture);
  if (!has_header) {
    fail_damaged(format_name, message.data());
  }
  Tensor pixels = allocate_pixels(int64_t{picture->bottom} - picture->top,
                                  int64_t{picture->right} - picture->left);
  // Each sample has 32 bits in its tile, and again in the picture.
  const Reservation samples = reserve_for_library(pixels, 8 * int64_t{picture->component_count});
  if (open_jpeg.decode(codec.get(), stream.get(), picture.get()) == 0 ||
      picture->component_count == 0) {
    fail_damaged(format_name, message.data());
  }
  if (picture->color_space > luma_and_chroma) {
    fail_damaged(format_name, "its colours are neither grey, RGB nor YCbCr");
  }
  const bool is_grey = picture->component_count < 3;
  for (int64_t channel = 0; channel < 3; ++channel) {
    copy_component(picture->components[is_grey ? 0 : channel], channel, pixels);
  }
  if (!is_grey && picture->color_space == luma_and_chroma) {
    luma_and_chroma_to_rgb(pixels.values<std::uint8_t>());
  }
  return pixels;
}

}  // namespace tenon::codecs
