#include "onnx/file_guard.h"

#include <set>

#include "base/os/files.h"
#include "base/os/mapped_file.h"
#include "base/text/text.h"
#include "onnx/plain_form.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr const char* part_of_source = "it is a part of the model that is read";

[[noreturn]] void refuse(const fs::path& file, std::string_view reason) {
  fail(ErrorCode::invalid_argument, "cannot write {}: {}", in_quotes(file.string()), reason);
}

bool is_same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

bool is_among(const fs::path& file, const Paths& paths) {
  return std::ranges::any_of(paths, [&](const fs::path& path) { return is_same_file(file, path); });
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

fs::path folder_of(const fs::path& path) {
  return resolved(path.has_parent_path() ? path.parent_path() : ".");
}

/// One spelling for the entry that a rename onto `path` replaces.
fs::path entry_of(const fs::path& path) {
  return folder_of(path) / path.filename();
}

Paths files_in(const fs::path& folder) {
  Paths files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (std::error_code ignored; entry->is_regular_file(ignored)) {
      files.push_back(entry->path());
    }
  }
  return files;
}

void collect_locations(std::string_view bytes, Content content, std::set<std::string>& locations) {
  for (Message message = open_message(bytes); message.next();) {
    const FieldRule* rule = find_rule(content, message.tag());
    if (rule == nullptr || !is_message(rule->content)) {
      message.skip();
      continue;
    }
    const std::string_view field = read_bytes(message);
    if (content != Content::tensor || rule->number != tensor_field::external_data) {
      collect_locations(field, rule->content, locations);
    } else if (find_bytes(field, tensor_field::entry_key) == "location") {
      locations.emplace(find_bytes(field, tensor_field::entry_value));
    }
  }
}

Paths data_files_in(std::string_view model, const fs::path& folder) {
  std::set<std::string> locations;
  collect_locations(model, Content::model, locations);
  Paths files;
  for (const std::string& location : locations) {
    files.push_back(folder / path_from_utf8(location));
  }
  return files;
}

/// None if the file is no model.
Paths data_files_of(const fs::path& file) try {
  const MappedFile mapped(file);
  const std::optional<std::string> plain = plain_form(mapped.bytes(), Content::model);
  return data_files_in(plain ? std::string_view(*plain) : mapped.bytes(), file.parent_path());
} catch (const Error&) {
  return {};
}

/// The files that could name `data` as theirs. A location never leads up, so those are in its
/// folder or above. Only beside the output or the data may a model have any name.
Paths possible_users(const fs::path& data, const fs::path& output) {
  std::set<fs::path> folders{folder_of(output), folder_of(data)};
  const std::set<fs::path> nearest = folders;
  for (fs::path above = folder_of(data); above.has_relative_path();) {
    above = above.parent_path();
    folders.insert(above);
  }
  Paths files;
  for (const fs::path& folder : folders) {
    std::ranges::copy_if(files_in(folder), std::back_inserter(files), [&](const fs::path& file) {
      return nearest.contains(folder) ? !is_temporary_of(file, output)
                                      : file.extension() == ".onnx";
    });
  }
  return files;
}

}  // namespace

FileGuard::FileGuard(const Document& source, fs::path output, const Paths& input_files)
    : source_(source.path),
      source_data_(data_files_in(source.model.bytes, source.data_folder)),
      output_(std::move(output)),
      input_files_(input_files),
      old_data_(data_files_of(output_)) {
  // Even a model that replaces itself reads its data to the end.
  if (is_among(output_, source_data_)) {
    refuse(output_, part_of_source);
  }
  require_unused(output_);
}

bool FileGuard::is_replaced(const fs::path& model) const {
  // Where case is ignored, a file has other spellings. A second hard link is another file's name.
  std::error_code ignored;
  const bool is_sole_name =
      !fs::is_symlink(output_, ignored) && fs::hard_link_count(output_, ignored) == 1;
  return entry_of(model) == entry_of(output_) || resolved(model) == entry_of(output_) ||
         (is_sole_name && is_same_file(model, output_));
}

std::string FileGuard::user_of(const fs::path& file) const {
  if (std::error_code ignored; !fs::exists(file, ignored)) {
    return "";
  }
  if (is_among(file, input_files_)) {
    return "inputs are read from it";
  }
  if (!is_replaced(source_) && is_among(file, source_data_)) {
    return part_of_source;
  }
  for (const fs::path& model : possible_users(file, output_)) {
    if (is_among(file, data_files_of(model)) && !is_replaced(model)) {
      return fmt::format("it holds the weights of {}", in_quotes(model.string()));
    }
  }
  return "";
}

void FileGuard::require_unused(const fs::path& file) const {
  if (const std::string user = user_of(file); !user.empty()) {
    refuse(file, user);
  }
}

void FileGuard::check_data(const fs::path& data) const {
  if (entry_of(data) == entry_of(output_)) {
    refuse(data, "external data needs a file of its own");
  }
  if (is_same_file(data, source_)) {
    refuse(data, part_of_source);
  }
  require_unused(data);
}

bool FileGuard::is_outputs_own(const fs::path& data) const {
  // A writer that was killed may have left the model with its data under a temporary name.
  return std::ranges::any_of(old_data_, [&](const fs::path& old) {
    return entry_of(old) == entry_of(data) || is_temporary_of(old, data);
  });
}

void FileGuard::remove_leftovers(const fs::path& data, const fs::path& own_name) const {
  Paths leftovers;
  std::ranges::copy_if(old_data_, std::back_inserter(leftovers), [](const fs::path& old) {
    return old.filename().string().starts_with("tenon-") && old.extension() == ".tmp";
  });
  for (const fs::path& path : std::set{output_, data}) {
    std::ranges::copy_if(files_in(folder_of(path)), std::back_inserter(leftovers),
                         [&](const fs::path& file) { return is_temporary_of(file, path); });
  }
  for (const fs::path& file : leftovers) {
    // Another conversion to the same output may be about to rename its file.
    const bool is_left = file.filename() == own_name || is_abandoned(file);
    if (std::error_code ignored; is_left && user_of(file).empty()) {
      fs::remove(file, ignored);
    }
  }
}

}  // namespace tenon::onnx
