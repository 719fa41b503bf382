// Expressions, blocks, functions and modules. All are immutable, and typed when built.
//
// A variable does not point at its definition, and a block is a flat vector. So nothing that walks
// or frees a program recurses on its length; only on its nesting, which the parser limits.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/attributes.h"
#include "ir/error.h"
#include "ir/size_facts.h"
#include "ir/tensor.h"
#include "ir/type.h"

namespace ferrule::ir {

struct Node;
struct OpDef;

/// Two variables are the same only if they are the same pointer; names are for people.
using Expr = std::shared_ptr<const Node>;

struct Binding {
  std::vector<Expr> vars;  ///< One for each field of the value's type.
  Expr value;
  /// Only in a kernel: the element that each point of the kernel's space computes, followed for a
  /// reduction by the position of the term that it adds. A binding with none is computed anew
  /// wherever it is read.
  std::optional<Index> at = {};
};

struct Block {
  std::vector<Binding> bindings;
  std::vector<Expr> results;
};

struct Var {
  std::string name;
};

/// A literal, which is written inline, or a weight, which is named.
struct Constant {
  std::string name;            ///< Empty for a literal.
  std::optional<Tensor> data;  ///< Absent for a weight that is only declared.
};

struct Call {
  const OpDef* op;
  std::vector<Expr> args;
  Attributes attributes;
};

/// Stops the run unless a condition on sizes holds. What follows it may rely on the condition.
struct Check {
  Condition condition;
};

/// An axis of a kernel's iteration space. The k-th axis is the index `#k`.
struct Axis {
  Dim extent;
  /// 0 if the points along it are independent. Otherwise it is part of a line: a set of axes that
  /// one task walks whole. Reductions run along line 1; a matmul that consumes it makes line 2.
  int line = 0;

  friend bool operator==(const Axis&, const Axis&) = default;
};

/// Tensor ops that run as one piece of generated code. The body reads enclosing variables freely.
struct Kernel {
  std::vector<Axis> space;
  Block body;
  /// Once memory is explicit: the tensors that receive the results. The kernel then has no value.
  std::vector<Expr> destinations = {};
};

struct Node {
  std::variant<Var, Constant, Call, Check, Kernel> form;
  Type type;
  Span span = {};

  template <typename Form>
  const Form* as() const {
    return std::get_if<Form>(&form);
  }

  bool is_atom() const { return as<Var>() != nullptr || as<Constant>() != nullptr; }
  const TensorType& tensor() const { return type.tensor(); }

  /// The call, if this is a call of `op`.
  const Call* call_of(const OpDef& op) const;

  /// The data, if this is a literal.
  const Tensor* literal() const;

  /// Of a variable or a weight.
  const std::string& name() const;
};

Expr make_var(std::string name, Type type);
Expr make_literal(Tensor data);
Expr make_weight(std::string name, Tensor data);
Expr declare_weight(std::string name, TensorType type);
Expr make_check(Condition condition, Span span);
Expr make_kernel(Kernel kernel, Span span);

/// Visits each use of a variable or constant in `expr`, kernel bodies included.
void for_each_atom(const Expr& expr, const std::function<void(const Expr&)>& visit);
void for_each_atom(const Block& block, const std::function<void(const Expr&)>& visit);

struct Function {
  std::string name;
  /// Tensors. Each size is a constant, or a symbol that the parameter binds.
  std::vector<Expr> params;
  std::vector<std::string> result_names;
  Block body;

  /// What the checks in the body establish.
  SizeFacts facts() const;
};

/// The function that a VM runs.
inline constexpr std::string_view kEntryFunction = "main";

/// The function that computes, once and at compile time, the weights that its results name.
inline constexpr std::string_view kWeightsFunction = "derive_weights";

struct Module {
  std::vector<Function> functions;
  std::map<std::string, std::string> metadata = {};

  const Function* find(std::string_view name) const;

  /// Every weight that the functions use, in order of first use.
  std::vector<Expr> weights() const;
};

}  // namespace ferrule::ir
