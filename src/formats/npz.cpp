// A .npz file is a zip archive of .npy files, stored or deflated.

#include <array>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/text/text.h"
#include "formats/codec_library.h"
#include "formats/input_files.h"
#include "formats/npy.h"

#ifdef TENON_HAS_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

namespace tenon {
namespace {

using std::uint64_t;

constexpr uint64_t in_zip64_field = 0xffffffff;

[[noreturn]] void reject() {
  fail(ErrorCode::damaged_file,
       "it is cut short, or is not a .npz file; write one with numpy.savez");
}

std::string_view part_of(std::string_view bytes, uint64_t offset, uint64_t length) {
  if (offset > bytes.size() || length > bytes.size() - offset) {
    reject();
  }
  return bytes.substr(offset, length);
}

uint64_t number_at(std::string_view bytes, uint64_t offset, size_t width) {
  uint64_t number = 0;
  std::memcpy(&number, part_of(bytes, offset, width).data(), width);
  return number;
}

#ifdef TENON_HAS_ZLIB
struct Zlib {
  SharedLibrary library = codecs::load_codec("a compressed .npz", "libz.so.1", "zlib1g");
  TENON_CODEC_FUNCTION(inflateInit2_);
  TENON_CODEC_FUNCTION(inflate);
  TENON_CODEC_FUNCTION(inflateEnd);
  TENON_CODEC_FUNCTION(crc32_z);
};

std::string decompress(std::string_view packed, uint64_t size, uint64_t checksum) {
  constexpr uint64_t best_ratio = 1032;
  if (size / best_ratio > packed.size()) {
    reject();
  }
  if (std::max<uint64_t>(size, packed.size()) > std::numeric_limits<unsigned>::max()) {
    fail(ErrorCode::not_implemented, "a compressed array may have 4 GB; save it with numpy.savez");
  }
  static const Zlib zlib;
  std::string bytes(size, '\0');
  auto* output = reinterpret_cast<Bytef*>(bytes.data());
  z_stream stream{};
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.avail_in = static_cast<unsigned>(packed.size());
  stream.next_out = output;
  stream.avail_out = static_cast<unsigned>(size);
  // Negative bits say that there is no header.
  const bool is_whole =
      zlib.inflateInit2_(&stream, -MAX_WBITS, ZLIB_VERSION, sizeof stream) == Z_OK &&
      zlib.inflate(&stream, Z_FINISH) == Z_STREAM_END;
  zlib.inflateEnd(&stream);
  if (!is_whole || zlib.crc32_z(0, output, size) != checksum) {
    reject();
  }
  return bytes;
}
#else
std::string decompress(std::string_view /*packed*/, uint64_t /*size*/, uint64_t /*checksum*/) {
  codecs::fail_unbuilt("a compressed .npz", "zlib1g-dev");
}
#endif

/// From the first entry of the archive's directory on.
std::string_view find_directory(std::string_view bytes) {
  const size_t end = bytes.rfind("PK\5\6");
  if (end == std::string_view::npos) {
    reject();
  }
  uint64_t start = number_at(bytes, end + 16, 4);
  if (start == in_zip64_field) {
    const uint64_t record = number_at(bytes, end - 12, 8);
    start = number_at(part_of(bytes, record, 56), 48, 8);
  }
  return part_of(bytes, start, end - start);
}

/// The size, the packed size and the offset of a member. Large ones are in an extra field.
std::array<uint64_t, 3> extent_of(std::string_view entry, std::string_view extras) {
  std::array extent = {number_at(entry, 24, 4), number_at(entry, 20, 4), number_at(entry, 42, 4)};
  uint64_t offset = 0;
  while (offset < extras.size() && number_at(extras, offset, 2) != 1) {
    offset += 4 + number_at(extras, offset + 2, 2);
  }
  offset += 4;
  for (uint64_t& number : extent) {
    if (number == in_zip64_field) {
      number = number_at(extras, offset, 8);
      offset += 8;
    }
  }
  return extent;
}

}  // namespace

NamedTensors parse_npz(std::string_view bytes) {
  constexpr uint64_t entry_size = 46;
  constexpr uint64_t header_size = 30;
  NamedTensors tensors;
  uint64_t unclaimed_bytes = bytes.size();
  for (std::string_view entry = find_directory(bytes); entry.starts_with("PK\1\2");) {
    std::string_view name = part_of(entry, entry_size, number_at(entry, 28, 2));
    const std::string_view extras =
        part_of(entry, entry_size + name.size(), number_at(entry, 30, 2));
    const uint64_t length = entry_size + name.size() + extras.size() + number_at(entry, 32, 2);
    if (!name.ends_with(".npy")) {
      fail(ErrorCode::damaged_file,
           "it is a zip archive with {} in it, and no .npz file. Save a spreadsheet as CSV.",
           in_quotes(name));
    }
    name.remove_suffix(4);
    const auto [size, packed_size, offset] = extent_of(entry, extras);
    const std::string_view header = part_of(bytes, offset, header_size);
    const uint64_t start =
        offset + header_size + number_at(header, 26, 2) + number_at(header, 28, 2);
    const std::string_view packed = part_of(bytes, start, packed_size);
    // Members that overlap could unpack to the square of the file's size.
    if (packed.size() > unclaimed_bytes) {
      fail(ErrorCode::damaged_file, "its array {} overlaps another", in_quotes(name));
    }
    unclaimed_bytes -= packed.size();
    if (tensors.contains(std::string(name))) {
      fail(ErrorCode::damaged_file, "it has two arrays named {}", in_quotes(name));
    }
    const bool is_stored = number_at(entry, 10, 2) == 0;
    tensors[std::string(name)] = is_stored
                                     ? parse_npy(packed)
                                     : parse_npy(decompress(packed, size, number_at(entry, 16, 4)));
    entry = part_of(entry, length, entry.size() - length);
  }
  if (tensors.empty()) {
    fail(ErrorCode::damaged_file, "it holds no array");
  }
  return tensors;
}

}  // namespace tenon
