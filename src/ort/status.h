#pragma once

#include <string>

#include "base/error.h"
#include "ort/abi.h"

namespace tenon::ort {

struct Status {
  StatusCode code;
  std::string message;
};

/// For the one status that no ErrorCode stands for.
struct LoadCanceled : Error {
  LoadCanceled() : Error(ErrorCode::failure, "the loading of the model was canceled") {}
};

/// A new status for the exception that is being handled.
Status* status_of_exception() noexcept;

/// Throws if the caller's code returned a status, which it frees.
void check(Status* status);

}  // namespace tenon::ort
