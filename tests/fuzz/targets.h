#pragma once

// Each target takes any bytes. It may throw tenon::Error, and must fail in no other way.

#include <filesystem>
#include <string_view>

namespace tenon::fuzz {

void read_model(std::string_view bytes);
void read_tensor(std::string_view bytes);
/// A .npy file or a .npz file.
void read_arrays(std::string_view bytes);
void read_csv(std::string_view bytes);
void read_checkpoint(std::string_view bytes);
void read_image(std::string_view bytes);

// These take a model whose inputs are among its initialisers; see model_case.h.
void load_and_run(std::string_view bytes);
/// Converts, inspects or trains it.
void use_tools(std::string_view bytes);

/// A file of this process's own.
std::filesystem::path scratch_path(std::string_view name);
std::filesystem::path scratch_file(std::string_view name, std::string_view bytes);

}  // namespace tenon::fuzz
