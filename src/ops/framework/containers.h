#pragma once

// The types of sequences, maps and optionals.

#include "graph/fact.h"

namespace tenon {

/// For example "optional sequence of " + `content`.
std::string describe_wrapped(const Wrapping& wrapping, const std::string& content);

/// For example "float32" or "sequence of int64".
std::string describe_type(const Fact& fact);

/// Whether either is optional does not count, since an optional is just its content.
bool is_same_type(const Fact& first, const Fact& second);

/// The type of a sequence of such items. Throws if there is none.
Fact sequence_of(const Fact& item);

/// The type of a sequence's items. Throws if it is no sequence.
Fact item_of(const Fact& sequence);

/// Throws unless it is a plain tensor. `role` names it in the message.
void require_tensor(const Fact& fact, std::string_view role);

}  // namespace tenon
