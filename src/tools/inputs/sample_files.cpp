#include <algorithm>

#include "base/error.h"
#include "base/text/text.h"
#include "formats/csv/cells.h"
#include "tenon/inputs.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

bool matches(std::string_view pattern, std::string_view name) {
  // After a mismatch, the last `*` takes one more character.
  size_t star = std::string_view::npos;
  size_t taken = 0;
  size_t at = 0;
  for (size_t place = 0; place < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      star = at++;
      taken = place;
    } else if (at < pattern.size() && (pattern[at] == '?' || pattern[at] == name[place])) {
      ++at;
      ++place;
    } else if (star != std::string_view::npos) {
      at = star + 1;
      place = ++taken;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == std::string_view::npos;
}

/// Without the hidden ones.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code unreadable;
  for (const fs::path& entry : fs::directory_iterator(folder.empty() ? "." : folder, unreadable)) {
    if (!entry.filename().string().starts_with('.')) {
      entries.push_back(folder / entry.filename());
    }
  }
  std::ranges::sort(entries);
  return entries;
}

/// ONNX's test folders keep the expected outputs beside the inputs.
bool is_sample(const fs::path& file) {
  const std::string extension = csv::folded(file.extension().string());
  const bool is_output = extension == "_pb" && file.filename().string().starts_with("output_");
  return !is_output && std::ranges::count(split("_csv _npy _npz _pb _tsv", ' '), extension) > 0;
}

void add_folder(const fs::path& folder, std::vector<fs::path>& files) {
  for (const fs::path& entry : entries_of(folder)) {
    std::error_code unknown;
    if (fs::is_directory(fs::symlink_status(entry, unknown))) {
      add_folder(entry, files);
    } else if (is_sample(entry)) {
      files.push_back(entry);
    }
  }
}

bool is_pattern(const fs::path& path) {
  std::error_code unknown;
  return path.string().find_first_of("*?") != std::string::npos && !fs::exists(path, unknown);
}

std::vector<fs::path> expand(const fs::path& path) {
  if (!is_pattern(path)) {
    return {path};
  }
  if (!path.has_filename()) {
    return expand(path.parent_path());
  }
  std::vector<fs::path> found;
  for (const fs::path& folder : expand(path.parent_path())) {
    std::ranges::copy_if(entries_of(folder), std::back_inserter(found), [&](const fs::path& entry) {
      return matches(path.filename().string(), entry.filename().string());
    });
  }
  return found;
}

}  // namespace

std::vector<fs::path> sample_files(const fs::path& path) {
  std::vector<fs::path> files;
  for (const fs::path& match : expand(path)) {
    if (std::error_code unknown; fs::is_directory(match, unknown)) {
      add_folder(match, files);
    } else {
      files.push_back(match);
    }
  }
  if (files.empty()) {
    fail(ErrorCode::invalid_argument,
         "{} gives no samples; they are .npy, .npz, .pb, .csv or .tsv files",
         in_quotes(path.string()));
  }
  return files;
}

}  // namespace tenon
