#include "ir/type.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/names.h"
#include "ir/size_facts.h"

namespace ferrule::ir {

std::string DeviceScope::str() const {
  if (!placed()) return "no device";
  std::string text = fmt::format("{}:{}", kind == Kind::kCpu ? "cpu" : "cuda", ordinal);
  return memory_space.empty() ? text : text + ":" + spell_identifier(memory_space);
}

bool TensorType::is_small() const {
  const auto count = element_count().constant();
  return count && *count <= kSmallTensorSize &&
         std::ranges::all_of(shape, [](const Dim& dim) { return dim.constant().has_value(); });
}

std::string TensorType::str() const {
  return fmt::format("{}[{}]{}", dtype, fmt::join(shape, ", "),
                     device.placed() ? " on " + device.str() : "");
}

const TensorType& Type::tensor() const {
  if (const auto* tensor = as<TensorType>()) return *tensor;
  throw ProgramError("expected a tensor, got {}", str());
}

std::vector<Type> Type::fields() const {
  const auto* tuple = as<ValuesType>();
  return tuple != nullptr ? tuple->fields : std::vector{*this};
}

Type Type::from_fields(std::vector<Type> fields) {
  return fields.size() == 1 ? std::move(fields[0]) : Type{ValuesType{std::move(fields)}};
}

std::string Type::str() const {
  if (const auto* tensor = as<TensorType>()) return tensor->str();
  if (const auto* shape = as<ShapeType>()) {
    return fmt::format("shape[{}]", fmt::join(shape->dims, ", "));
  }
  if (as<StorageType>() != nullptr) return "storage";
  std::vector<std::string> parts;
  for (const Type& field : fields()) parts.push_back(field.str());
  return fmt::format("({})", fmt::join(parts, ", "));
}

Type simplify(const Type& type, const SizeFacts& facts) {
  Type result = type;
  if (auto* tensor = std::get_if<TensorType>(&result.form)) {
    tensor->shape = facts.simplify(tensor->shape);
    if (tensor->values) tensor->values = facts.simplify(*tensor->values);
  } else if (auto* shape = std::get_if<ShapeType>(&result.form)) {
    shape->dims = facts.simplify(shape->dims);
  } else if (auto* tuple = std::get_if<ValuesType>(&result.form)) {
    for (Type& field : tuple->fields) field = simplify(field, facts);
  }
  return result;
}

bool provably_equal(const Type& a, const Type& b, const SizeFacts& facts) {
  if (a.form.index() != b.form.index()) return false;
  const auto equal_dims = [&](const Shape& x, const Shape& y) {
    return std::ranges::equal(x, y, [&](const Dim& p, const Dim& q) {
      return p == q || !facts.residual({Relation::kEqual, p, q});
    });
  };
  if (const auto* tensor = a.as<TensorType>()) {
    return tensor->dtype == b.tensor().dtype && tensor->device == b.tensor().device &&
           equal_dims(tensor->shape, b.tensor().shape);
  }
  if (const auto* shape = a.as<ShapeType>())
    return equal_dims(shape->dims, b.as<ShapeType>()->dims);
  if (a.as<StorageType>() != nullptr) return true;
  return std::ranges::equal(a.fields(), b.fields(), [&](const Type& x, const Type& y) {
    return provably_equal(x, y, facts);
  });
}

}  // namespace ferrule::ir
