#include <algorithm>

#include "base/error.h"
#include "runtime/session/devices.h"
#include "tenon/profile.h"
#include "tools/diagnose/watched_run.h"

namespace tenon {
namespace {

using Clock = ProfileEvent::Clock;
using Kind = ProfileEvent::Kind;

double seconds_of(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

int default_runs(double seconds_per_run) {
  constexpr double least = 3;
  constexpr double most = 100;
  return static_cast<int>(std::clamp(1 / seconds_per_run, least, most));
}

/// A step that is no GEMM is bound by memory, whichever units it is held against.
double least_seconds_of(const ProfileEvent& event, const SessionOptions& options) {
  if (event.device == DeviceKind::cpu || event.inputs.empty()) {
    return 0;
  }
  const Roofline roofline = backend_of(event.device).roofline(options.device_id);
  const int64_t width = width_of(event.inputs[0].type);
  const bool uses_matrix_units = width < 4 || (width == 4 && options.use_tf32);
  const double peak = uses_matrix_units ? 2 * roofline.half_flops / static_cast<double>(width)
                                        : roofline.float_flops;
  return std::max(static_cast<double>(event.bytes) / roofline.bytes,
                  static_cast<double>(event.flops) / peak);
}

/// Sums the steps by node, or else by kernel alone.
std::vector<TimedWork> tally(const std::vector<ProfileEvent>& events, double runs, bool by_node,
                             const SessionOptions& options) {
  std::map<std::pair<std::string, std::string>, TimedWork> sums;
  double total = 0;
  for (const ProfileEvent& event : events) {
    if (event.kind != Kind::step) {
      continue;
    }
    TimedWork& work = sums[{by_node ? event.node_name : "", event.kernel}];
    work.node = by_node ? NodeName{event.operator_name, event.node_name} : NodeName();
    work.kernel = event.kernel;
    work.steps += 1;
    work.seconds += seconds_of(event.duration);
    work.flops += static_cast<double>(event.flops);
    work.bytes += static_cast<double>(event.bytes);
    work.least_seconds += least_seconds_of(event, options);
    total += seconds_of(event.duration);
  }
  std::vector<TimedWork> rows;
  for (auto& [key, work] : sums) {
    work.share = total > 0 ? work.seconds / total : 0;
    for (double* sum :
         {&work.steps, &work.seconds, &work.flops, &work.bytes, &work.least_seconds}) {
      *sum /= runs;
    }
    rows.push_back(std::move(work));
  }
  std::ranges::sort(rows, std::greater(), &TimedWork::seconds);
  return rows;
}

}  // namespace

ProfileReport profile(const std::filesystem::path& model, const Trial& trial,
                      const ProfileOptions& options) {
  const Session session(model, trial.options);
  const NamedData inputs = inputs_for(trial, session.inputs());
  // The first run plans, and the second tells how many fit in the time.
  session.run_data(inputs);
  const Clock::time_point start = Clock::now();
  session.run_data(inputs);
  const int runs = options.runs > 0 ? options.runs : default_runs(seconds_of(Clock::now() - start));
  Profile recording;
  for (int run = 0; run < runs; ++run) {
    session.run_data(inputs, {session.outputs()[0].name}, {.profile = &recording});
  }
  if (!options.trace.empty()) {
    recording.write_trace(options.trace);
  }

  // A recording that fills up ends in the middle of a run.
  std::vector<ProfileEvent> events = recording.events();
  while (!events.empty() && events.back().kind != Kind::run) {
    events.pop_back();
  }
  if (events.empty()) {
    fail(ErrorCode::invalid_argument, "one run has too many steps to record; give smaller inputs");
  }
  const SessionOptions& used = trial.options;
  ProfileReport report{device_status(used.device, used.device_id, used.threads).description,
                       describe_each(inputs)};
  for (const ProfileEvent& event : events) {
    report.runs += event.kind == Kind::run ? 1 : 0;
    report.seconds += event.kind == Kind::run ? seconds_of(event.duration) : 0;
  }
  const auto recorded = static_cast<double>(report.runs);
  report.seconds /= recorded;
  report.nodes = tally(events, recorded, true, used);
  report.kinds = tally(events, recorded, false, used);
  return report;
}

}  // namespace tenon
