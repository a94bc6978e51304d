#pragma once

// The readers of input files. Each takes a whole file's bytes.

#include "base/os/mapped_file.h"
#include "tenon/session.h"

namespace tenon {

NamedTensors parse_npz(std::string_view bytes);

/// Finds the separator, the header and the columns that these inputs need. If the bytes are those
/// of `file`, only a small part of them is in memory at a time.
NamedTensors parse_csv(std::string_view bytes, const std::vector<ValueInfo>& inputs,
                       const MappedFile* file = nullptr);

}  // namespace tenon
