#pragma once

// ONNX Runtime's ways of configuring a session, in Tenon's terms. The C ABI and the Python package
// are both built on these, so the two agree.

#include <atomic>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tenon/profile.h"
#include "tenon/session.h"

namespace tenon::ort {

inline constexpr const char* cpu_provider = "CPUExecutionProvider";
inline constexpr const char* cuda_provider = "CUDAExecutionProvider";

/// As in the ONNX standard's "tensor(float)".
inline std::string_view type_name(ElementType type) {
  if (type == ElementType::float32) {
    return "float";
  }
  return type == ElementType::float64 ? "double" : name_of(type);
}

/// The release whose interface Tenon has, as in "1.32.0".
TENON_API const char* version_text();

using Entries = std::map<std::string, std::string>;

struct Settings {
  SessionOptions options{};
  /// Session config entries. One that would change results is honoured or refused, and the rest
  /// are accepted.
  Entries entries{};
  /// Where to write the simplified model, if anywhere.
  std::filesystem::path optimized_model{};
};

/// The settings' options, with their config entries applied. Throws for an entry that is refused.
TENON_API SessionOptions options_of(const Settings& settings);

/// Chooses the GPU, with the options of the CUDA provider. Unknown ones are accepted.
TENON_API void use_cuda_provider(SessionOptions& options, const Entries& provider_options);
/// The options of the CUDA provider that are in effect.
TENON_API Entries cuda_provider_options(const SessionOptions& options);

/// Loads a library that exports RegisterCustomOps. It stays loaded. Its operators see the
/// settings' entries and threads.
TENON_API std::vector<CustomOperator> operators_in_library(const std::filesystem::path& path,
                                                           const Settings& settings);

/// A profile that ends up in a file, at the latest when it is destroyed.
class TENON_API Trace {
 public:
  /// The file's name is the prefix, then the time, then ".json".
  explicit Trace(const std::filesystem::path& prefix);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Null once it has ended.
  Profile* profile() { return has_ended_ ? nullptr : &profile_; }
  std::uint64_t start_nanoseconds() const;
  /// Writes the file, and returns its path. A second call returns an empty one.
  std::filesystem::path end();

 private:
  Profile profile_;
  std::filesystem::path path_;
  std::atomic<bool> has_ended_ = false;
};

using ModelSource = std::variant<std::filesystem::path, std::span<const std::byte>>;

TENON_API Session load(const ModelSource& model, const Settings& settings, Trace* trace = nullptr);

}  // namespace tenon::ort
