// protozero cannot walk these bytes: it refuses groups and reserved field numbers, and takes only
// the low 32 bits of a length.

#include "onnx/plain_form.h"

#include <array>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>
#include <vector>

#include "base/error.h"
#include "onnx/limits.h"

namespace tenon::onnx {
namespace {

using std::uint64_t;

enum class Wire : std::uint8_t { varint, fixed64, delimited, group_start, group_end, fixed32 };

struct Record {
  uint64_t number = 0;
  Wire wire = Wire::varint;
  /// What follows the length, if there is one.
  std::string_view payload{};
  std::string_view whole{};

  bool has_plain_tag() const {
    return wire != Wire::group_start && (number < 19000 || number > 19999);
  }
};

Wire wire_of(Content content) {
  switch (content) {
    case Content::varint:
      return Wire::varint;
    case Content::float32:
      return Wire::fixed32;
    case Content::float64:
      return Wire::fixed64;
    default:
      return Wire::delimited;
  }
}

bool is_packed_list(const Record& record, const FieldRule& rule) {
  if (record.wire != Wire::delimited || rule.occurrence != Occurrence::repeated) {
    return false;
  }
  // Reading every varint here would bring all the pages of a weight into memory.
  if (rule.content == Content::varint) {
    return record.payload.empty() || static_cast<std::uint8_t>(record.payload.back()) < 0x80;
  }
  return record.payload.size() % (rule.content == Content::float32 ? 4 : 8) == 0;
}

/// The pieces of a message are merged, and any other field is copied with its tag.
std::string_view kept_part(const Record& record, const FieldRule& rule) {
  return is_message(rule.content) ? record.payload : record.whole;
}

class Walker {
 public:
  explicit Walker(std::string_view file) : file_(file) {}

  /// Returns whether the message is plain.
  bool check(std::string_view rest, Content message) {
    std::array<int64_t, field_number_limit> counts{};
    int64_t alternatives = 0;
    bool is_plain = true;
    while (!rest.empty()) {
      const Record record = take_record(rest);
      const FieldRule* rule = find_rule(message, record.number);
      if (rule == nullptr) {
        is_plain = is_plain && record.has_plain_tag();
        continue;
      }
      const int64_t index = counts[rule->number]++;
      if (record.wire != wire_of(rule->content) && !is_packed_list(record, *rule)) {
        reject(fmt::format("{} has the wrong encoding", rule->name));
      }
      if (rule->occurrence == Occurrence::alternative && ++alternatives > 1) {
        is_plain = false;
      }
      if (is_message(rule->content)) {
        const bool is_piece = index > 0 && rule->occurrence != Occurrence::repeated;
        is_plain = check_inner(record.payload, *rule, index) && !is_piece && is_plain;
      }
    }
    return is_plain;
  }

  /// The plain form of the message that these checked pieces merge into.
  std::string merge(const std::vector<std::string_view>& pieces, Content message) {
    std::string plain;
    std::array<std::vector<std::string_view>, field_number_limit> singles;
    const FieldRule* chosen = nullptr;
    for (std::string_view rest : pieces) {
      while (!rest.empty()) {
        const Record record = take_record(rest);
        const FieldRule* rule = find_rule(message, record.number);
        if (rule == nullptr) {
          plain += record.has_plain_tag() ? record.whole : "";
        } else if (rule->occurrence != Occurrence::repeated) {
          if (rule->occurrence == Occurrence::alternative && rule != chosen) {
            singles[chosen == nullptr ? 0 : chosen->number].clear();
            chosen = rule;
          }
          singles[rule->number].push_back(kept_part(record, *rule));
        } else if (is_message(rule->content)) {
          append_message(plain, *rule, {record.payload});
        } else {
          plain += record.whole;
        }
      }
    }
    for (size_t number = 0; number < singles.size(); ++number) {
      if (singles[number].empty()) {
        continue;
      }
      if (const FieldRule& rule = *find_rule(message, number); is_message(rule.content)) {
        append_message(plain, rule, singles[number]);
      } else {
        plain += singles[number].back();
      }
    }
    return plain;
  }

 private:
  struct Step {
    const FieldRule* rule;
    int64_t index;
  };

  bool check_inner(std::string_view bytes, const FieldRule& rule, int64_t index) {
    const int graphs = rule.content == Content::graph && rule.message != Content::model ? 1 : 0;
    require_sane_depth(subgraph_depth_ += graphs);
    if (rule.content == Content::node) {
      require_sane_size(++node_count_);
    }
    if (std::ssize(path_) == max_message_depth) {
      fail(ErrorCode::invalid_graph, "its messages are nested more than {} deep",
           max_message_depth);
    }
    path_.push_back({&rule, index});
    const bool is_plain = check(bytes, rule.content);
    path_.pop_back();
    subgraph_depth_ -= graphs;
    return is_plain;
  }

  void append_message(std::string& plain, const FieldRule& rule,
                      const std::vector<std::string_view>& pieces) {
    const std::string inner = merge(pieces, rule.content);
    protozero::add_varint_to_buffer(&plain, rule.number << 3 | static_cast<int>(Wire::delimited));
    protozero::add_varint_to_buffer(&plain, inner.size());
    plain += inner;
  }

  [[noreturn]] void reject(std::string_view reason) const {
    std::string place;
    for (const auto& [rule, index] : path_) {
      place += fmt::format("{}{}", place.empty() ? ", in " : ".", rule->name);
      place += rule->occurrence == Occurrence::repeated ? fmt::format("[{}]", index) : "";
    }
    fail(ErrorCode::damaged_file, "it is not valid protobuf at byte {}{}: {}",
         record_start_ - file_.data(), place, reason);
  }

  uint64_t take_varint(std::string_view& rest) const {
    uint64_t number = 0;
    for (size_t index = 0; index < std::min<size_t>(rest.size(), 10); ++index) {
      const auto byte = static_cast<std::uint8_t>(rest[index]);
      number |= uint64_t{byte & 0x7fU} << (7 * index);
      if (byte < 0x80) {
        rest.remove_prefix(index + 1);
        return number;
      }
    }
    reject("a number does not end");
  }

  std::string_view take_bytes(std::string_view& rest, uint64_t count) const {
    if (count > rest.size()) {
      reject(fmt::format("a field needs {} bytes, and {} are left", count, rest.size()));
    }
    if (count > max_field_bytes) {
      reject(fmt::format("a field has {} bytes, and may have {}", count, max_field_bytes));
    }
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }

  /// Of a group, only the tag that starts or ends it.
  Record take_flat_record(std::string_view& rest) {
    record_start_ = rest.data();
    const size_t start_size = rest.size();
    const uint64_t tag = take_varint(rest);
    Record record{tag >> 3, static_cast<Wire>(tag & 7)};
    if (record.number == 0 || record.number >= 1 << 29 || record.wire > Wire::fixed32) {
      reject(fmt::format("{} is no field's tag", tag));
    }
    if (record.wire == Wire::varint) {
      take_varint(rest);
    } else if (record.wire == Wire::delimited) {
      record.payload = take_bytes(rest, take_varint(rest));
    } else if (record.wire == Wire::fixed32 || record.wire == Wire::fixed64) {
      take_bytes(rest, record.wire == Wire::fixed32 ? 4 : 8);
    }
    record.whole = {record_start_, start_size - rest.size()};
    return record;
  }

  Record take_record(std::string_view& rest) {
    const Record record = take_flat_record(rest);
    if (record.wire == Wire::group_start || record.wire == Wire::group_end) {
      skip_group(record, rest);
    }
    return record;
  }

  void skip_group(Record record, std::string_view& rest) {
    std::vector<uint64_t> open;
    for (;; record = take_flat_record(rest)) {
      if (record.wire == Wire::group_start) {
        open.push_back(record.number);
      } else if (record.wire == Wire::group_end) {
        if (open.empty() || open.back() != record.number) {
          reject("a group ends that has not begun");
        }
        open.pop_back();
      }
      if (open.empty()) {
        return;
      }
      if (rest.empty() || std::ssize(open) > max_message_depth) {
        reject("a group does not end");
      }
    }
  }

  std::string_view file_;
  const char* record_start_ = nullptr;
  std::vector<Step> path_;
  int subgraph_depth_ = 0;
  int64_t node_count_ = 0;
};

}  // namespace

std::optional<std::string> plain_form(std::string_view bytes, Content message) {
  Walker walker(bytes);
  if (walker.check(bytes, message)) {
    return std::nullopt;
  }
  return walker.merge({bytes}, message);
}

}  // namespace tenon::onnx
