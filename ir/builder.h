#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"
#include "ir/op.h"

namespace ferrule::ir {

/// Builds one block. Each call is typed on the spot, and what its type rule cannot prove about
/// sizes becomes a check in the block, which everything after it may rely on.
class Builder {
 public:
  explicit Builder(SizeFacts facts = {}) : facts_(std::move(facts)) {}

  /// The origin of what is built from now on.
  void set_span(Span span) { span_ = std::move(span); }
  const SizeFacts& facts() const { return facts_; }

  /// A call that is not yet bound. Throws ProgramError, naming the op and its operands' types.
  Expr call(const OpDef& op, std::vector<Expr> args, Attributes attributes = {});

  /// Appends a binding and returns its variable. A variable or constant is returned as it is.
  Expr bind(const Expr& value, std::string name);

  /// Appends a binding that was made elsewhere. A check is taken as a fact.
  void append(Binding binding);

  /// Proves `condition`, or refutes it with ProgramError, or appends a check of it.
  void require(const Condition& condition);

  size_t binding_count() const { return bindings_.size(); }
  Block finish(std::vector<Expr> results);

  // Shorthands for `call`.
  Expr map(ScalarOp op, std::vector<Expr> args);
  Expr cast(const Expr& x, DType dtype);
  Expr reduce(ScalarOp op, const Expr& x, const std::vector<size_t>& axes);
  Expr reshape(const Expr& x, Shape shape);
  Expr broadcast(const Expr& x, Shape shape);
  Expr sizes(std::vector<Dim> values, Shape shape);

  /// The `size` elements of `x` from `start` on along `axis`.
  Expr narrow(const Expr& x, size_t axis, const Dim& start, const Dim& size);

 private:
  Expr typed_call(Call call);

  SizeFacts facts_;
  Span span_;
  std::vector<Binding> bindings_;
};

}  // namespace ferrule::ir
