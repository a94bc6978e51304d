// The `tenon` command: its options, and its errors.

#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"

namespace tenon::cli {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;
constexpr int mismatch_status = 3;

/// An option that is given once for each of its values.
void add_list(CLI::App& command, const std::string& names, std::vector<std::string>& values,
              const std::string& form, const std::string& help) {
  command.add_option(names, values, help)->type_name(form)->allow_extra_args(false);
}

CLI::Option* add_path(CLI::App& command, const std::string& names, std::filesystem::path& path,
                      const std::string& help) {
  const auto set = [&path](const std::string& argument) { path = path_of(argument); };
  return command.add_option_function<std::string>(names, set, help);
}

void add_limit(CLI::App& command, const std::string& name, std::optional<std::int64_t>& limit,
               const std::string& memory) {
  command
      .add_option_function<std::int64_t>(
          name, [&limit](std::int64_t bytes) { limit = bytes; },
          "The most " + memory + " memory to hold: bytes, or as in 4GiB")
      ->transform(CLI::AsSizeValue(true))
      ->check(
          CLI::Range(std::int64_t{1}, std::numeric_limits<std::int64_t>::max()).description(""));
}

CLI::App& add_command(CLI::App& app, Request& request, const std::string& name,
                      const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_flag("--json", request.json, "Print the report as JSON");
  return command;
}

void add_size_options(CLI::App& command, Request& request) {
  add_list(command, "--dim", request.dims, "NAME=SIZE", "The size of a free axis (default: 1)");
  add_list(command, "--shape", request.shapes, "NAME=2x128", "The shape of an input");
}

void add_model_options(CLI::App& command, Request& request) {
  add_path(command, "MODEL", request.model, "An ONNX file")->required();
  add_list(command, "-i,--input", request.inputs, "[NAME=]FILE",
           "A .npy, .npz, .pb or CSV file; repeat it for each input");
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
  add_limit(command, "--memory-limit", request.options.memory_limit, "host");
}

void add_run_options(CLI::App& command, Request& request) {
  SessionOptions& options = request.options;
  add_model_options(command, request);
  command.add_option("--device-id", options.device_id, "Which GPU (default: 0)");
  command.add_option("--threads", options.threads, "CPU threads (default: all that are available)");
  command.add_flag_callback(
      "--no-tf32", [&] { options.use_tf32 = false; }, "Multiply in full float32 on the GPU");
  command.add_flag("--bfloat16", options.use_bfloat16,
                   "Multiply in bfloat16 on a CPU that has instructions for it");
  command.add_flag("--zero-padding", options.zero_padding,
                   "Skip an encoder's padded tokens, and give zeros for their rows");
  add_limit(command, "--gpu-mem-limit", options.gpu_mem_limit, "GPU");
  static const std::map<std::string, Denormals> treatments = {{"automatic", Denormals::automatic},
                                                              {"kept", Denormals::kept},
                                                              {"flushed", Denormals::flushed}};
  const auto set_denormals = [&](const std::string& name) {
    options.denormals = treatments.at(name);
  };
  command
      .add_option_function<std::string>("--denormals", set_denormals,
                                        "What the CPU does with them (default: automatic)")
      ->check(CLI::IsMember(treatments));
  command.add_flag_callback(
      "--no-cuda-graphs", [&] { options.use_cuda_graphs = false; },
      "Launch each kernel of each run, with no CUDA graph");
}

void add_convert_options(CLI::App& command, Request& request) {
  ConvertOptions& options = request.conversion;
  add_path(command, "IN", request.model, "An ONNX file")->required();
  add_path(command, "OUT", request.output, "The file to write, which may be IN")->required();
  CLI::Option* float16 = command.add_flag_callback(
      "--fp16", [&] { options.precision = Precision::float16; },
      "Store and compute in float16, where that is safe");
  command
      .add_flag_callback(
          "--bf16", [&] { options.precision = Precision::bfloat16; },
          "Store the weights as bfloat16")
      ->excludes(float16);
  CLI::Option* int8 = command.add_flag_callback(
      "--int8", [&] { options.quantize = CodeType::int8; },
      "Quantise to 8 bits: dynamically, or statically with --calibrate");
  CLI::Option* int4 = command
                          .add_flag_callback(
                              "--int4", [&] { options.quantize = CodeType::int4; },
                              "Quantise the weights of matmuls to 4 bits")
                          ->excludes(int8);
  command
      .add_flag_callback(
          "--fp8", [&] { options.quantize = CodeType::float8; },
          "Quantise both operands of matmuls to float8; it needs --calibrate")
      ->excludes(int8)
      ->excludes(int4);
  command
      .add_option("--block-size", options.block_size,
                  "How many 4-bit weights share a scale (default: 32)")
      ->needs(int4);
  command.add_flag("--convert-io", options.converts_io,
                   "Give the inputs and outputs the half type too");
  add_list(command, "--calibrate", request.calibration, "[NAME=]PATH",
           "A file, folder or pattern of real inputs, for static int8, for float8, or to find what "
           "overflows float16");
  add_list(command, "-i,--input", request.inputs, "[NAME=]FILE",
           "Inputs on which to report the error against the original");
  add_list(command, "--exclude", options.excluded_nodes, "NODE", "A node to leave as it is");
  command
      .add_option("--external-data", options.write.external_data,
                  "Put the weights in this file beside OUT (default: only above 2 GB)")
      ->type_name("NAME");
  add_limit(command, "--memory-limit", options.memory_limit, "host");
  command.add_option("--threads", options.threads, "CPU threads (default: all that are available)");
}

int run_command(const std::vector<std::string>& arguments) {
  Request request;
  CLI::App app("Runs ONNX models on the CPU or an NVIDIA GPU.", "tenon");
  app.set_version_flag("--version", "tenon " + std::string(version()));
  // On Windows too, a word that starts with a slash is a path.
  app.allow_windows_style_options(false);
  app.require_subcommand(1);
  int status = 0;

  CLI::App& run = add_command(app, request, "run", "Run a model once on files");
  add_run_options(run, request);
  add_path(run, "-o,--output-dir", request.output_folder, "Write each output there as NAME.npy")
      ->type_name("DIR");
  run.callback([&] { run_model(request); });

  CLI::App& bench =
      add_command(app, request, "bench", "Time a model, on made-up inputs where none are given");
  add_run_options(bench, request);
  add_size_options(bench, request);
  bench.add_option("--runs", request.runs, "How many runs to time (default: two seconds' worth)")
      ->check(CLI::PositiveNumber);
  bench.callback([&] { bench_model(request); });

  CLI::App& convert = add_command(app, request, "convert", "Simplify a model, and make it smaller");
  add_convert_options(convert, request);
  convert.callback([&] { convert_model(request); });

  CLI::App& verify = add_command(app, request, "verify", "Find the first node that goes wrong");
  add_run_options(verify, request);
  add_size_options(verify, request);
  const auto set_against = [&](const std::string& file) {
    request.verification.against = path_of(file);
  };
  verify
      .add_option_function<std::string>("--against", set_against,
                                        "A converted form of MODEL to check")
      ->type_name("FILE");
  const auto set_tolerance = [&](double error) { request.verification.tolerance = error; };
  verify.add_option_function<double>("--tolerance", set_tolerance,
                                     "The relative error that passes (default: by the types)");
  verify.callback([&] { status = verify_model(request) ? 0 : mismatch_status; });

  CLI::App& profile = add_command(app, request, "profile", "Show where a model's time goes");
  add_run_options(profile, request);
  add_size_options(profile, request);
  profile.add_option("--runs", request.runs, "How many runs to time (default: a second's worth)")
      ->check(CLI::PositiveNumber);
  add_path(profile, "--trace", request.trace, "Write a trace that Perfetto opens")
      ->type_name("FILE");
  profile.callback([&] { profile_model(request); });

  CLI::App& inspect =
      add_command(app, request, "inspect", "Show a model's inputs, outputs, operators and cost");
  add_model_options(inspect, request);
  add_size_options(inspect, request);
  inspect.callback([&] { inspect_model(request); });

  add_command(app, request, "devices", "Show what Tenon can run on here").callback([&] {
    list_devices(request);
  });

  try {
    // CLI11 takes them last first, and without the name of the program.
    app.parse(std::vector(arguments.rbegin(), arguments.rend() - 1));
  } catch (const CLI::ParseError& error) {
    if (arguments.size() == 1) {
      std::cerr << app.help();
      return usage_status;
    }
    return app.exit(error) == 0 ? 0 : usage_status;
  }
  return status;
}

}  // namespace
}  // namespace tenon::cli

int main(int argument_count, char** arguments) {
  try {
    return tenon::cli::run_command(tenon::cli::start_process(argument_count, arguments));
  } catch (const std::exception& error) {
    std::cerr << "tenon: " << tenon::cli::printable(error.what()) << '\n';
    return tenon::cli::failure_status;
  }
}
