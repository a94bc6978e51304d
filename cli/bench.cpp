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

}  // namespace

void bench_model(const Request& request) {
  const Clock::time_point load_start = Clock::now();
  const Session session = load_model(request);
  const double load = milliseconds_since(load_start);
  NamedData inputs = read_inputs(session, request);
  make_up_inputs(session, request, inputs);
  const double first = time_run(session, inputs);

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
  std::cout << "device     " << device_status(options.device, options.device_id).description
            << '\n';
  if (options.threads > 0) {
    std::cout << "threads    " << options.threads << '\n';
  }
  for (const auto& [name, tensor] : inputs) {
    std::cout << "input      " << printable(name) << "  " << tensor.description() << '\n';
  }
  std::cout << std::fixed << std::setprecision(3);
  std::cout << "load       " << load << " ms\n";
  std::cout << "first run  " << first << " ms\n";
  std::cout << "median     " << times[times.size() / 2] << " ms over " << times.size()
            << " runs (fastest " << times.front() << ", 90th percentile "
            << times[times.size() * 9 / 10] << ")\n";
}

}  // namespace tenon::cli
