#include <algorithm>
#include <chrono>
#include <iomanip>
#include <iostream>

#include "commands.h"

namespace tenon::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double default_milliseconds = 2000;
constexpr size_t least_default_runs = 5;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double time_run(const Session& session, const NamedData& inputs) {
  const Clock::time_point start = Clock::now();
  session.run_data(inputs);
  return milliseconds_since(start);
}

void print_text(const Timing& timing) {
  std::cout << "device     " << timing.device << '\n';
  if (timing.threads > 0) {
    std::cout << "threads    " << timing.threads << '\n';
  }
  for (const auto& [name, description] : timing.inputs) {
    std::cout << "input      " << plain_text(name) << "  " << description << '\n';
  }
  std::cout << std::fixed << std::setprecision(3);
  std::cout << "load       " << timing.load << " ms\n";
  std::cout << "first run  " << timing.first_run << " ms\n";
  std::cout << "median     " << timing.median() << " ms over " << timing.runs.size()
            << " runs (fastest " << timing.runs.front() << ", 90th percentile "
            << timing.percentile_90() << ")\n";
}

}  // namespace

void bench_model(const Request& request) {
  const Clock::time_point load_start = Clock::now();
  const Session session = load_model(request);
  const double load = milliseconds_since(load_start);
  NamedData inputs = read_given_inputs(session.inputs(), request);
  const auto guessed = guessed_axes(session.inputs(), sizes_of(request), inputs);
  make_up_inputs(session.inputs(), sizes_of(request), inputs);
  double first = 0;
  with_made_up_sizes(guessed, [&] { first = time_run(session, inputs); });

  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  const auto wants_more = [&] {
    if (request.runs > 0) {
      return std::ssize(times) < request.runs;
    }
    return times.size() < least_default_runs || milliseconds_since(start) < default_milliseconds;
  };
  while (wants_more()) {
    times.push_back(time_run(session, inputs));
  }
  std::ranges::sort(times);

  const SessionOptions& options = request.options;
  Timing timing{device_status(options.device, options.device_id, options.threads).description,
                options.threads,
                {},
                load,
                first,
                std::move(times)};
  for (const auto& [name, tensor] : inputs) {
    timing.inputs[name] = tensor.description();
  }
  if (request.json) {
    print_json(timing);
  } else {
    print_text(timing);
  }
}

}  // namespace tenon::cli
