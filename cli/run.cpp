#include <algorithm>
#include <cctype>
#include <filesystem>
#include <iostream>
#include <set>

#include "commands.h"

namespace tenon::cli {
namespace {

/// An output's name as a file name that stays in its folder and is not yet taken.
std::string file_name_for(std::string name, std::set<std::string>& taken) {
  constexpr size_t longest = 200;
  const auto is_unsafe = [](unsigned char letter) {
    return letter < 0x80 && std::isalnum(letter) == 0 && letter != '-' && letter != '.';
  };
  name = plain_text(name.substr(0, longest));
  std::ranges::replace_if(name, is_unsafe, '_');
  if (name.empty() || name[0] == '.' || name[0] == '-') {
    name.insert(0, 1, '_');
  }
  std::string candidate = name;
  for (int number = 2; !taken.insert(candidate).second; ++number) {
    candidate = name + "_" + std::to_string(number);
  }
  return candidate + ".npy";
}

void require_tensors(const Session& session, const std::vector<Datum>& outputs) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (outputs[index].kind() != Datum::Kind::tensor) {
      throw Error(ErrorCode::invalid_argument,
                  "output \"" + session.outputs()[index].name + "\" is " +
                      outputs[index].description() +
                      ", which a .npy file cannot hold; leave out --output-dir, or run this model "
                      "from Python or C++");
    }
  }
}

}  // namespace

void run_model(const Request& request) {
  const Session session = load_model(request);
  const std::vector<Datum> outputs = session.run_data(read_given_inputs(session.inputs(), request));
  const std::filesystem::path& folder = request.output_folder;
  if (!folder.empty()) {
    require_tensors(session, outputs);
  }
  if (std::error_code error; !folder.empty() && !create_directories(folder, error) && error) {
    throw Error(ErrorCode::failure,
                "cannot create the folder \"" + folder.string() + "\": " + error.message());
  }
  std::set<std::string> taken;
  std::vector<SavedOutput> saved;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const std::string& name = session.outputs()[index].name;
    saved.push_back({name, outputs[index].description(), ""});
    if (!folder.empty()) {
      const std::filesystem::path file = folder / path_of(file_name_for(name, taken));
      write_npy(file, outputs[index].tensor());
      saved.back().file = file.string();
    }
  }
  if (request.json) {
    print_json(saved);
    return;
  }
  for (const auto& [name, description, file] : saved) {
    std::cout << plain_text(name) << "  " << description << (file.empty() ? "" : "  ")
              << plain_text(file) << '\n';
  }
  if (folder.empty()) {
    std::cout << "Add --output-dir DIR to save the outputs.\n";
  }
}

}  // namespace tenon::cli
