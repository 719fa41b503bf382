#include "ir/dim.h"

#include <algorithm>
#include <iterator>

#include "ir/error.h"
#include "ir/names.h"

namespace ferrule::ir {

struct Dim::Sum {
  std::vector<Term> terms;
  size_t complexity;
};

namespace {

using Factor = std::shared_ptr<const Atom>;

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw ProgramError("a size overflows 64 bits");
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw ProgramError("a size overflows 64 bits");
  return result;
}

void limit_complexity(size_t complexity) {
  if (complexity > Dim::kMaxComplexity) {
    throw ProgramError("a size expression has more than {} parts", Dim::kMaxComplexity);
  }
}

std::strong_ordering compare_factors(const Factor& a, const Factor& b) {
  return a == b ? std::strong_ordering::equal : *a <=> *b;
}

bool factor_less(const Factor& a, const Factor& b) { return compare_factors(a, b) < 0; }

// Higher degrees come first, so the first term leads in long division.
std::strong_ordering compare_monomials(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), compare_factors);
}

std::string to_string(const Atom& atom) {
  const auto call = [&](const char* name) {
    return fmt::format("{}({}, {})", name, atom.lhs, atom.rhs);
  };
  switch (atom.kind) {
    case AtomKind::kSymbol: return atom.name.empty() ? "?" : spell_identifier(atom.name);
    case AtomKind::kIndex: return fmt::format("#{}", atom.id);
    case AtomKind::kMin: return call("min");
    case AtomKind::kMax: return call("max");
    case AtomKind::kFloorDiv: return call("floordiv");
    case AtomKind::kBroadcast: return call("broadcast");
  }
  __builtin_unreachable();
}

}  // namespace

Dim::Dim(std::vector<Term> terms, int64_t offset) : offset_(offset) {
  std::ranges::sort(terms,
                    [](const Term& a, const Term& b) { return compare_monomials(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset_ = checked_add(offset_, term.coefficient);
    } else if (!merged.empty() && compare_monomials(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return;

  size_t complexity = 0;
  for (const Term& term : merged) {
    checked_multiply(term.coefficient, -1);  // Every coefficient must have a magnitude.
    for (const Factor& atom : term.factors) {
      complexity += 1 + atom->lhs.complexity() + atom->rhs.complexity();
    }
  }
  limit_complexity(complexity);
  sum_ = std::make_shared<const Sum>(Sum{std::move(merged), complexity});
}

Dim::Dim(const Term& term) : Dim(std::vector{term}, 0) {}

Dim::Dim(Atom atom) : Dim(Term{1, {std::make_shared<const Atom>(std::move(atom))}}) {}

Dim Dim::symbol(std::string name) { return Dim(Atom{AtomKind::kSymbol, std::move(name)}); }

Dim Dim::index(int id) { return Dim(Atom{.kind = AtomKind::kIndex, .id = id}); }

std::span<const Term> Dim::terms() const { return sum_ ? sum_->terms : std::span<const Term>(); }

size_t Dim::complexity() const { return sum_ ? sum_->complexity : 0; }

const Atom* Dim::atom() const {
  if (offset_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

bool Dim::is(AtomKind kind) const { return atom() != nullptr && atom()->kind == kind; }

bool Dim::is_open() const { return is(AtomKind::kSymbol) && atom()->name.empty(); }

bool Dim::any_atom(const std::function<bool(const Atom&)>& predicate) const {
  return std::ranges::any_of(terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const Factor& atom) {
      return predicate(*atom) || atom->lhs.any_atom(predicate) || atom->rhs.any_atom(predicate);
    });
  });
}

bool Dim::contains(const Dim& variable) const {
  const Atom* wanted = variable.atom();
  return wanted != nullptr && any_atom([&](const Atom& atom) { return atom == *wanted; });
}

Dim Dim::map_atoms(const std::function<Dim(const Dim&)>& replace) const {
  if (atom() != nullptr) return replace(*this);
  std::vector<Term> result;
  int64_t offset = offset_;
  for (const Term& term : terms()) {
    Dim mapped = term.coefficient;
    for (const Factor& factor : term.factors) mapped = mapped * replace(Dim(Term{1, {factor}}));
    std::ranges::copy(mapped.terms(), std::back_inserter(result));
    offset = checked_add(offset, mapped.offset_);
  }
  return {std::move(result), offset};
}

std::optional<Dim::Linear> Dim::linear_in(const Dim& atom) const {
  std::vector<Term> slope;
  std::vector<Term> rest;
  for (const Term& term : terms()) {
    if (auto quotient = divide_exactly(term, atom.terms().front())) {
      slope.push_back(std::move(*quotient));
    } else {
      rest.push_back(term);
    }
  }
  Linear result{Dim(std::move(slope), 0), Dim(std::move(rest), offset_)};
  if (result.slope.contains(atom) || result.rest.contains(atom)) return std::nullopt;
  return result;
}

std::string Dim::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    const auto bits = static_cast<uint64_t>(coefficient);
    const uint64_t magnitude = coefficient < 0 ? 0 - bits : bits;
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
    } else if (coefficient < 0) {
      text += '-';
    }
    if (magnitude != 1 || factors.empty()) {
      text += fmt::format("{}{}", magnitude, factors.empty() ? "" : "*");
    }
    text += factors;
  };
  for (const Term& term : terms()) {
    std::string factors;
    for (const Factor& atom : term.factors)
      factors += (factors.empty() ? "" : "*") + to_string(*atom);
    append(term.coefficient, factors);
  }
  if (offset_ != 0 || text.empty()) append(offset_, "");
  return text;
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t offset = checked_add(a.offset_, b.offset_);
  if (!a.sum_ || !b.sum_) {
    Dim result = a.sum_ ? a : b;
    result.offset_ = offset;
    return result;
  }
  std::vector<Term> terms = a.sum_->terms;
  std::ranges::copy(b.terms(), std::back_inserter(terms));
  return {std::move(terms), offset};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  limit_complexity(a.terms().size() * b.terms().size());
  std::vector<Term> terms;
  const auto add_scaled = [&](const Dim& dim, int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : dim.terms()) {
      terms.push_back({checked_multiply(term.coefficient, scale), term.factors});
    }
  };
  add_scaled(a, b.offset_);
  add_scaled(b, a.offset_);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term term{checked_multiply(x.coefficient, y.coefficient), {}};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), factor_less);
      terms.push_back(std::move(term));
    }
  }
  return {std::move(terms), checked_multiply(a.offset_, b.offset_)};
}

std::strong_ordering operator<=>(const Dim& a, const Dim& b) {
  if (a.sum_ != b.sum_) {
    // Constants sort last, which prints `min(seq, 512)` as people write it.
    if (!a.sum_ || !b.sum_) return !a.sum_ <=> !b.sum_;
    const auto order = std::lexicographical_compare_three_way(
        a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
        [](const Term& x, const Term& y) {
          const auto monomials = compare_monomials(x, y);
          return monomials != 0 ? monomials : x.coefficient <=> y.coefficient;
        });
    if (order != 0) return order;
  }
  return a.offset_ <=> b.offset_;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::optional<Term> divide_exactly(const Term& dividend, const Term& divisor) {
  const bool negates = divisor.coefficient == -1;
  if (!negates && dividend.coefficient % divisor.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(dividend.factors, divisor.factors, factor_less)) return std::nullopt;
  Term quotient{negates ? checked_multiply(dividend.coefficient, -1)
                        : dividend.coefficient / divisor.coefficient,
                {}};
  std::ranges::set_difference(dividend.factors, divisor.factors,
                              std::back_inserter(quotient.factors), factor_less);
  return quotient;
}

int64_t apply(AtomKind kind, int64_t lhs, int64_t rhs) {
  switch (kind) {
    case AtomKind::kMin: return std::min(lhs, rhs);
    case AtomKind::kMax: return std::max(lhs, rhs);
    case AtomKind::kFloorDiv: return rhs <= 1 ? lhs : lhs / rhs - (lhs % rhs < 0 ? 1 : 0);
    case AtomKind::kBroadcast: return lhs != 1 ? lhs : rhs;
    default: throw InternalError("a variable is not an operation");
  }
}

int64_t evaluate(const Dim& dim, const std::function<int64_t(const Atom&)>& value_of) {
  int64_t sum = dim.offset();
  for (const Term& term : dim.terms()) {
    int64_t value = term.coefficient;
    for (const Factor& atom : term.factors) {
      value = checked_multiply(value, atom->is_variable()
                                          ? value_of(*atom)
                                          : apply(atom->kind, evaluate(atom->lhs, value_of),
                                                  evaluate(atom->rhs, value_of)));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

}  // namespace ferrule::ir
