#include "base/text/string_list.h"

namespace tenon {

void StringList::add(std::initializer_list<std::string_view> pieces) {
  for (const std::string_view piece : pieces) {
    text_.insert(text_.end(), piece.begin(), piece.end());
    poll_.count(1 + std::ssize(piece));
  }
  ends_.push_back(text_.size());
}

Tensor StringList::to_tensor(Shape shape) const {
  CountedVector<std::string_view> strings;
  strings.reserve(ends_.size());
  InterruptionPoll poll;
  size_t start = 0;
  for (const size_t end : ends_) {
    poll.count();
    strings.emplace_back(text_.data() + start, end - start);
    start = end;
  }
  return Tensor::from_strings(std::move(shape), strings);
}

}  // namespace tenon
