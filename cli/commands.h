#pragma once

#include <tenon/tenon.h>

#include <string>
#include <vector>

namespace tenon::cli {

/// What the command line asked for. Each subcommand reads its own part.
struct Request {
  std::string model;
  SessionOptions options;
  /// "NAME=FILE", or just "FILE" for a model with one input.
  std::vector<std::string> inputs;
  std::string output_folder;
  /// "NAME=SIZE" for free axes, and "NAME=2x128" for whole inputs.
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  int runs = 0;
  std::string output;
  ConvertOptions conversion;
};

void run_model(const Request& request);
void bench_model(const Request& request);
void convert_model(const Request& request);
void inspect_model(const Request& request);
void list_devices();

/// Loads the model, and prints any warning about it.
Session load_model(const Request& request);

/// The tensors of the --input options. Throws if the model needs a sequence or a map.
NamedData read_inputs(const Session& session, const Request& request);

/// Adds a made-up tensor for each input that `inputs` lacks.
void make_up_inputs(const Session& session, const Request& request, NamedData& inputs);

/// A name from a model, with its control characters replaced, so that it cannot steer a terminal.
std::string printable(std::string text);

}  // namespace tenon::cli
