#include <fmt/format.h>

#include "tenon/onnxruntime.h"

namespace tenon::ort {
namespace {

/// In UTC. The microseconds keep the files of two sessions apart.
std::string time_stamp(std::chrono::system_clock::time_point time) {
  using namespace std::chrono;
  const auto midnight = floor<days>(time);
  const year_month_day date(midnight);
  const hh_mm_ss clock(floor<microseconds>(time - midnight));
  return fmt::format("{}-{:02}-{:02}_{:02}-{:02}-{:02}_{:06}", int{date.year()},
                     unsigned{date.month()}, unsigned{date.day()}, clock.hours().count(),
                     clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
}

}  // namespace

Trace::Trace(const std::filesystem::path& prefix) : path_(prefix) {
  path_ += "_" + time_stamp(profile_.start_time()) + ".json";
}

Trace::~Trace() {
  try {
    end();
  } catch (const std::exception&) {
    // Whoever needs to hear of a failure calls end().
    has_ended_ = true;
  }
}

std::uint64_t Trace::start_nanoseconds() const {
  return std::chrono::nanoseconds(profile_.start_time().time_since_epoch()).count();
}

std::filesystem::path Trace::end() {
  if (has_ended_) {
    return {};
  }
  profile_.write_trace(path_);
  has_ended_ = true;
  return path_;
}

}  // namespace tenon::ort
