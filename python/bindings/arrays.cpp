#include "arrays.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>

#include "vm/error.h"

namespace ferrule::python {
namespace {

using vm::ElementType;

// NumPy's number for each ElementType, in the order of the enumerators.
template <typename... Natives>
constexpr std::array kTypeNumbersOf = {py::dtype::num_of<Natives>()...};
constexpr auto kTypeNumbers = kTypeNumbersOf<bool, int8_t, int16_t, int32_t, int64_t, uint8_t,
                                             uint16_t, uint32_t, uint64_t, float, double>;
static_assert(kTypeNumbers.size() == static_cast<size_t>(ElementType::MAX) + 1);

std::optional<ElementType> element_type(const py::dtype& dtype) {
  const auto* found = std::ranges::find(kTypeNumbers, dtype.normalized_num());
  if (found == kTypeNumbers.end()) return std::nullopt;
  return static_cast<ElementType>(found - kTypeNumbers.begin());
}

template <typename... Parts>
vm::Error mismatch(const vm::format::Parameter& parameter, const Parts&... got) {
  return vm::Error(vm::ErrorKind::kInput, "input '", parameter.name()->str(), "': expected ",
                   vm::describe(parameter), ", got ", got...);
}

py::array as_array(py::handle value, const vm::format::Parameter& parameter) {
  if (py::isinstance<py::array>(value)) return py::reinterpret_borrow<py::array>(value);
  const py::module_ numpy = py::module_::import("numpy");
  if (py::isinstance(value, numpy.attr("generic"))) return numpy.attr("asarray")(value);

  const std::string type_name = py::str(py::type::of(value).attr("__name__"));
  if (!py::hasattr(value, "__dlpack__")) {
    throw mismatch(parameter, "a value of type ", type_name, ", which is not an array");
  }
  try {
    return numpy.attr("from_dlpack")(value);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw mismatch(parameter, "a value of type ", type_name,
                   " that cannot be read on the host: ", std::string(py::str(error.value())));
  }
}

// Dense, row-major, aligned and little-endian.
bool is_plain(const py::array& array) {
  const bool aligned = reinterpret_cast<uintptr_t>(array.data()) % array.itemsize() == 0;
  return (array.flags() & py::array::c_style) != 0 && aligned && array.dtype().byteorder() != '>';
}

py::array plain_copy(const py::array& array, const vm::format::Parameter& parameter) {
  try {
    return array.attr("astype")(py::dtype(array.dtype().num()), "C");
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_MemoryError)) throw;
    throw vm::Error(vm::ErrorKind::kResource, "input '", parameter.name()->str(),
                    "': cannot allocate ", array.nbytes(), " bytes for a contiguous copy");
  }
}

}  // namespace

BorrowedInput borrow_input(py::handle value, const vm::format::Parameter& parameter) {
  py::array array = as_array(value, parameter);
  const auto type = element_type(array.dtype());
  if (!type) throw mismatch(parameter, "an array of ", std::string(py::str(array.dtype())));
  if (!is_plain(array)) array = plain_copy(array, parameter);

  // The VM only reads its inputs, so a read-only array will do.
  auto* data = static_cast<std::byte*>(const_cast<void*>(array.data()));
  vm::Tensor tensor{*type, {array.shape(), array.shape() + array.ndim()}, data};
  return {std::move(array), std::move(tensor)};
}

py::array to_array(vm::Tensor tensor) {
  using Owner = std::shared_ptr<void>;
  const py::capsule owner(new Owner(std::move(tensor.owner)),
                          [](void* held) { delete static_cast<Owner*>(held); });
  const py::dtype dtype(kTypeNumbers[static_cast<size_t>(tensor.type)]);
  return {dtype, std::move(tensor.shape), tensor.data, owner};
}

}  // namespace ferrule::python
