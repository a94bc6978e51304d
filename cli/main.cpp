// The `tenon` command: its options, and its errors.

#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"

namespace tenon::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

void add_model_options(CLI::App& command, Request& request) {
  command.add_option("MODEL", request.model, "An ONNX file")->required();
  command.add_flag_callback(
      "--no-optimize", [&] { request.options.optimize = false; },
      "Keep the graph as the file has it");
  const auto set_device = [&](const std::string& name) {
    request.options.device = name == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
  };
  command.add_option_function<std::string>("--device", set_device, "Where to run (default: cpu)")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  static const std::map<std::string, Precision> precisions = {{"as_stored", Precision::as_stored},
                                                              {"float16", Precision::float16},
                                                              {"bfloat16", Precision::bfloat16}};
  const auto set_precision = [&](const std::string& name) {
    request.options.precision = precisions.at(name);
  };
  command
      .add_option_function<std::string>("--precision", set_precision,
                                        "Run a float32 model in mixed precision on the GPU")
      ->check(CLI::IsMember(precisions));
}

void add_run_options(CLI::App& command, Request& request) {
  SessionOptions& options = request.options;
  add_model_options(command, request);
  command
      .add_option("-i,--input", request.inputs, "An input's .npy file; repeat it for each input")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  command.add_option("--device-id", options.device_id, "Which card (default: 0)");
  command.add_option("--threads", options.threads, "CPU threads (default: all that are available)");
  command.add_flag_callback(
      "--no-tf32", [&] { options.use_tf32 = false; }, "Multiply in full float32 on the GPU");
  command.add_flag("--bfloat16", options.use_bfloat16,
                   "Multiply in bfloat16 on a CPU that has instructions for it");
  const auto set_limit = [&](std::int64_t bytes) { options.gpu_mem_limit = bytes; };
  command
      .add_option_function<std::int64_t>("--gpu-mem-limit", set_limit,
                                         "The most GPU memory to hold: bytes, or as in 4GiB")
      ->transform(CLI::AsSizeValue(true))
      ->check(
          CLI::Range(std::int64_t{1}, std::numeric_limits<std::int64_t>::max()).description(""));
  command.add_flag_callback(
      "--no-cuda-graphs", [&] { options.use_cuda_graphs = false; },
      "Launch each kernel of each run, with no CUDA graph");
}

int run_command(int argument_count, char** arguments) {
  Request request;
  CLI::App app("Runs ONNX models on the CPU or an NVIDIA GPU.", "tenon");
  app.set_version_flag("--version", "tenon " + std::string(version()));
  app.require_subcommand(1);

  CLI::App* run = app.add_subcommand("run", "Run a model once on .npy files");
  add_run_options(*run, request);
  run->add_option("-o,--output-dir", request.output_folder, "Write each output there as NAME.npy")
      ->type_name("DIR");
  run->callback([&] { run_model(request); });

  CLI::App* bench =
      app.add_subcommand("bench", "Time a model, on made-up inputs where none are given");
  add_run_options(*bench, request);
  bench->add_option("--dim", request.dims, "The size of a free axis (default: 1)")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false);
  bench->add_option("--shape", request.shapes, "The shape of an input")
      ->type_name("NAME=2x128")
      ->allow_extra_args(false);
  bench->add_option("--runs", request.runs, "How many runs to time (default: two seconds' worth)")
      ->check(CLI::PositiveNumber);
  bench->callback([&] { bench_model(request); });

  CLI::App* inspect = app.add_subcommand("inspect", "Show a model's inputs, outputs and operators");
  add_model_options(*inspect, request);
  inspect->callback([&] { inspect_model(request); });

  CLI::App* convert = app.add_subcommand("convert", "Simplify a model");
  convert->add_option("IN", request.model, "An ONNX file")->required();
  convert->add_option("OUT", request.output, "The file to write, which may be IN")->required();
  convert
      ->add_option("--external-data", request.conversion.write.external_data,
                   "Put the weights in this file beside OUT (default: only above 2 GB)")
      ->type_name("NAME");
  convert->callback([&] { convert_model(request); });

  app.add_subcommand("devices", "Show what Tenon can run on here")->callback(list_devices);

  try {
    app.parse(argument_count, arguments);
  } catch (const CLI::ParseError& error) {
    if (argument_count == 1) {
      std::cerr << app.help();
      return usage_status;
    }
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  return 0;
}

}  // namespace
}  // namespace tenon::cli

int main(int argument_count, char** arguments) {
  try {
    return tenon::cli::run_command(argument_count, arguments);
  } catch (const std::exception& error) {
    std::cerr << "tenon: " << tenon::cli::printable(error.what()) << '\n';
    return tenon::cli::failure_status;
  }
}
