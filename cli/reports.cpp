// The subcommands that only report: inspect, verify, profile and devices.

#include <iomanip>

#include "commands.h"

namespace tenon::cli {
namespace {

Trial trial_of(const Request& request) {
  Trial trial{request.options, {}, sizes_of(request)};
  if (!request.inputs.empty()) {
    trial.inputs = read_given_inputs(inputs_of(request.model), request);
  }
  return trial;
}

/// For the reports that run the model.
template <typename Report>
Report run_trial(const Request& request, const std::function<Report(const Trial&)>& make) {
  const Trial trial = trial_of(request);
  Report report;
  with_made_up_sizes(
      guessed_axes(inputs_of(request.model, request.options), trial.sizes, trial.inputs),
      [&] { report = make(trial); });
  return report;
}

}  // namespace

std::string printable(std::string_view message) {
  std::string text;
  for (size_t end = message.find('\n'); end != std::string_view::npos; end = message.find('\n')) {
    text += plain_text(message.substr(0, end)) + '\n';
    message.remove_prefix(end + 1);
  }
  return text + plain_text(message);
}

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    std::cerr << "tenon: warning: " << printable(warning) << '\n';
  }
}

Session load_model(const Request& request) {
  Session session(request.model, request.options);
  print_warnings(session.info().warnings);
  return session;
}

void inspect_model(const Request& request) {
  const Inspection inspection = inspect(request.model, trial_of(request));
  print_warnings(inspection.info.warnings);
  print_report(request, inspection);
}

bool verify_model(const Request& request) {
  const auto verification = run_trial<Verification>(request, [&](const Trial& trial) {
    return verify(request.model, trial, request.verification);
  });
  print_report(request, verification);
  return !verification.culprit;
}

void profile_model(const Request& request) {
  print_report(request, run_trial<ProfileReport>(request, [&](const Trial& trial) {
                 return profile(request.model, trial, {request.runs, request.trace});
               }));
  if (!request.json && !request.trace.empty()) {
    std::cout << "Wrote " << plain_text(request.trace.string()) << ", which Perfetto opens.\n";
  }
}

void list_devices(const Request& request) {
  DeviceList devices = {{"cpu", device_status(DeviceKind::cpu)}};
  DeviceStatus card = device_status(DeviceKind::cuda);
  if (!card.usable) {
    devices.emplace_back("cuda", card);
  }
  for (int id = 0; card.usable; card = device_status(DeviceKind::cuda, ++id)) {
    devices.emplace_back("cuda:" + std::to_string(id), card);
  }
  if (request.json) {
    print_json(devices);
    return;
  }
  for (const auto& [name, status] : devices) {
    std::cout << std::left << std::setw(8) << name << (status.usable ? "" : "not usable: ")
              << status.description << '\n';
  }
}

}  // namespace tenon::cli
