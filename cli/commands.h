#pragma once

#include <tenon/tenon.h>

#include <functional>
#include <iostream>
#include <string>
#include <vector>

namespace tenon::cli {

/// What the command line asked for. Each subcommand reads its own part.
struct Request {
  std::filesystem::path model;
  SessionOptions options;
  /// "NAME=FILE", or just "FILE" if the model has one input or the file names them.
  std::vector<std::string> inputs;
  std::filesystem::path output_folder;
  /// "NAME=SIZE" for free axes, and "NAME=2x128" for whole inputs.
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  int runs = 0;
  bool json = false;

  std::filesystem::path output;
  ConvertOptions conversion;
  /// Like `inputs`.
  std::vector<std::string> calibration;
  VerifyOptions verification;
  std::filesystem::path trace;
};

void run_model(const Request& request);
void bench_model(const Request& request);
void convert_model(const Request& request);
void inspect_model(const Request& request);
/// Returns whether the model passed.
bool verify_model(const Request& request);
void profile_model(const Request& request);
void list_devices(const Request& request);

/// Loads the model, and prints any warning about it.
Session load_model(const Request& request);
void print_warnings(const std::vector<std::string>& warnings);

template <typename Report>
void print_report(const Request& request, const Report& report) {
  std::cout << (request.json ? to_json(report) : to_text(report));
}

/// The tensors of options like --input. An input's first file goes to the first set, its second to
/// the second, and so on.
std::vector<NamedTensors> read_input_sets(const std::vector<ValueInfo>& inputs,
                                          const std::vector<std::string>& options,
                                          std::optional<std::int64_t> memory_limit);
/// The files of one such option, which may name a folder or a pattern.
std::vector<std::filesystem::path> input_files(const std::vector<ValueInfo>& inputs,
                                               const std::string& option);

/// The one set of the --input options. Throws if the model needs a sequence or a map.
NamedData read_given_inputs(const std::vector<ValueInfo>& inputs, const Request& request);

/// From --dim and --shape.
InputSizes sizes_of(const Request& request);
/// Runs `work`, and points to those options where the `guessed` axes fail it or may mislead.
void with_made_up_sizes(const std::map<std::string, size_t>& guessed,
                        const std::function<void()>& work);

/// A message, whose lines are each made plain text.
std::string printable(std::string_view message);

/// Sets the process up, and returns its arguments in UTF-8.
std::vector<std::string> start_process(int argument_count, char** arguments);
std::filesystem::path path_of(std::string_view argument);
bool errors_go_to_terminal();

// The reports that only the command has.

struct SavedOutput {
  std::string name;
  std::string description;
  /// Empty if it was not saved.
  std::string file;
};

struct Timing {
  std::string device;
  int threads = 0;
  std::map<std::string, std::string> inputs;
  /// In milliseconds. The runs are sorted.
  double load = 0;
  double first_run = 0;
  std::vector<double> runs;

  double median() const { return runs[runs.size() / 2]; }
  double percentile_90() const { return runs[runs.size() * 9 / 10]; }
};

using DeviceList = std::vector<std::pair<std::string, DeviceStatus>>;

void print_json(const std::vector<SavedOutput>& outputs);
void print_json(const Timing& timing);
void print_json(const DeviceList& devices);

}  // namespace tenon::cli
