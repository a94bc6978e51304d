#include <algorithm>

#include "commands.h"

namespace tenon::cli {
namespace {

/// One line of standard error, which is wiped at the end.
class ProgressBar {
 public:
  ProgressBar() = default;
  ~ProgressBar() { std::cerr << (shown_.empty() ? "" : "\r\x1b[K"); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(const Progress& progress) {
    constexpr std::int64_t width = 30;
    const std::int64_t percent = 100 * progress.done / std::max<std::int64_t>(progress.total, 1);
    std::string bar(percent * width / 100, '#');
    bar.resize(width, ' ');
    const std::string line =
        std::string(progress.stage) + " [" + bar + "] " + std::to_string(percent) + "%";
    if (line != shown_) {
      std::cerr << "\r" + line + "\x1b[K";
      shown_ = line;
    }
  }

 private:
  std::string shown_;
};

Conversion convert_with_progress(const Request& request) {
  ConvertOptions options = request.conversion;
  if (!request.inputs.empty() || !request.calibration.empty()) {
    const std::vector<ValueInfo> inputs = inputs_of(request.model);
    options.samples = read_input_sets(inputs, request.inputs, options.memory_limit);
    options.calibration = read_input_sets(inputs, request.calibration, options.memory_limit);
    for (const auto* given : {&request.inputs, &request.calibration}) {
      for (const std::string& option : *given) {
        std::ranges::copy(input_files(inputs, option),
                          std::back_inserter(options.write.input_files));
      }
    }
  }
  ProgressBar bar;
  if (errors_go_to_terminal()) {
    options.write.progress = [&](const Progress& progress) { bar.show(progress); };
  }
  return convert(request.model, request.output, options);
}

}  // namespace

void convert_model(const Request& request) {
  const Conversion conversion = convert_with_progress(request);
  print_warnings(conversion.warnings);
  print_report(request, conversion);
}

}  // namespace tenon::cli
