#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// A small file's contents, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Writes the parts to a temporary file and renames it, so that `path` is never seen half written.
void write_file_atomically(const std::filesystem::path& path,
                           std::initializer_list<std::string_view> parts);

/// An environment variable's value; empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace tenon
