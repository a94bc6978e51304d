#pragma once

#include <utility>

namespace tenon {

template <typename Signature>
class FunctionRef;

/// Refers to a callable without owning it, so that passing one never allocates.
template <typename Result, typename... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <typename Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* stored, Arguments... arguments) -> Result {
          return (*static_cast<const Callable*>(stored))(std::forward<Arguments>(arguments)...);
        }) {}

  Result operator()(Arguments... arguments) const {
    return call_(callable_, std::forward<Arguments>(arguments)...);
  }

 private:
  const void* callable_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace tenon
