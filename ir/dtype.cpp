#include "ir/dtype.h"

#include <algorithm>
#include <array>

namespace ferrule::ir {
namespace {

struct Spelling {
  DType dtype;
  std::string_view name;
  std::string_view numpy_name;
};

constexpr std::array kSpellings = {
#define X(enumerator, native, name, numpy_name) Spelling{DType::enumerator, name, numpy_name},
    FERRULE_DTYPES(X)
#undef X
};

std::optional<DType> find(std::string_view text, std::string_view Spelling::* field) {
  const auto* found = std::ranges::find(kSpellings, text, field);
  return found == kSpellings.end() ? std::nullopt : std::optional(found->dtype);
}

}  // namespace

std::string_view name(DType dtype) { return kSpellings[static_cast<size_t>(dtype)].name; }

std::string_view numpy_name(DType dtype) {
  return kSpellings[static_cast<size_t>(dtype)].numpy_name;
}

std::optional<DType> dtype_from_name(std::string_view name) { return find(name, &Spelling::name); }

std::optional<DType> dtype_from_numpy_name(std::string_view name) {
  return find(name, &Spelling::numpy_name);
}

}  // namespace ferrule::ir
