#include "transforms/composer.h"

#include "ir/indexing.h"
#include "ir/op.h"

namespace ferrule::transforms {
namespace {

using namespace ir;

class ComposedElement final : public Element {
 public:
  ComposedElement(Composer& composer, SizeFacts& facts, const Node& call, Index term)
      : Element(facts, call.span),
        composer_(composer),
        call_(*call.as<Call>()),
        term_(std::move(term)) {}

  Formula read(size_t operand, const Index& index) override {
    return composer_.read(call_.args[operand], index);
  }

  Formula reduce(ScalarOp op, DType dtype, const Shape& extents, const Term& term) override {
    if (term_.empty()) return Element::reduce(op, dtype, extents, term);
    return formula::reduce(op, {}, term(term_));
  }

 private:
  Composer& composer_;
  const Call& call_;
  Index term_;
};

}  // namespace

Formula Composer::compose(const Node& call, const Index& at) {
  const auto end = at.begin() + std::ssize(call.tensor().shape);
  ComposedElement element(*this, facts_, call, Index(end, at.end()));
  return element_of(call, Index(at.begin(), end), element);
}

Formula Composer::read(const Expr& atom, const Index& index) {
  Formula& value = reads_[{atom.get(), index}];
  if (value == nullptr) {
    const Node* call = inlined(atom);
    value = call != nullptr ? compose(*call, index) : read_computed(atom, index);
  }
  return value;
}

Dim Composer::position_in(const Expr& atom, const Index& index) const {
  return flatten(index, facts_.simplify(atom->tensor().shape));
}

}  // namespace ferrule::transforms
