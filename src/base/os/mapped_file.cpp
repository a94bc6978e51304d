#include "base/os/mapped_file.h"

#include <cstdint>
#include <stdexcept>

#include "base/error.h"
#include "base/os/system.h"
#include "base/text/text.h"

namespace tenon {

MappedFile::MappedFile(const std::filesystem::path& path) {
  try {
    bytes_ = os::map_file(path);
  } catch (const std::runtime_error& reason) {
    fail(ErrorCode::no_such_file, "cannot open {}: {}", in_quotes(path.string()), reason.what());
  }
}

MappedFile::~MappedFile() {
  os::unmap_file(bytes_);
}

void MappedFile::release(std::string_view part) const {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes_.data());
  if (reinterpret_cast<std::uintptr_t>(part.data()) - start < bytes_.size()) {
    os::drop_pages(part);
  }
}

}  // namespace tenon
