#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

namespace ferrule::test {

/// Gives the same numbers with every standard library, which std's distributions do not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }

  bool one_in(int64_t odds) { return between(1, odds) == 1; }

  template <typename Range>
  auto pick(const Range& choices) {
    return *std::next(std::begin(choices), between(0, std::ssize(choices) - 1));
  }

  template <typename Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return pick<std::initializer_list<Choice>>(choices);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace ferrule::test
