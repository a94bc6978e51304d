#pragma once

// Where the names of a file lead while it is imported. A function's body and an inlined branch have
// names of their own, but add their nodes to the graph around them; a subgraph has both.

#include <unordered_map>

#include "graph/graph.h"
#include "onnx/messages.h"

namespace tenon::onnx {

struct Scope;

/// A value of an enclosing graph that a subgraph reads.
struct Capture {
  std::string_view name;
  Value* outer;
};

/// A graph that is being built.
struct Frame {
  Graph& graph;
  /// Null for the main graph.
  Frame* outer = nullptr;
  /// One for each of the graph's last inputs.
  std::vector<Capture> captures{};
  /// What stands here for values of the outer frame.
  std::unordered_map<const Value*, Value*> stand_ins{};

  /// What stands here for a value of `owner`, which is this frame or one around it. A constant
  /// stays a constant, and anything else becomes an input.
  Value* bring(std::string_view name, Value* value, const Frame& owner);
};

/// An attribute, and the place where it was written: that is whose names a graph in it reads.
struct BoundAttribute {
  const AttributeMessage* message;
  const Scope* scope;
};

/// What all the nodes of one call of a function share. The main graph counts as one.
struct Call {
  Opsets opsets;
  std::map<std::string_view, BoundAttribute> attributes{};
  /// Goes in front of the nodes' names.
  std::string prefix{};
};

struct Scope {
  Frame& frame;
  const Call& call;
  /// Where names that are not defined here are looked up; null in a function's body.
  const Scope* outer = nullptr;
  /// Null for an input that a call leaves out.
  std::unordered_map<std::string_view, Value*> values{};

  void define(std::string_view name, Value* value);
  Value* look_up(std::string_view name) const;

  /// A node's attributes by name, with references to those of the call followed.
  std::map<std::string_view, BoundAttribute> bind(const NodeMessage& node) const;
};

}  // namespace tenon::onnx
