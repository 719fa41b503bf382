// Between NumPy's arrays and the VM's tensors, with no copy wherever the layout allows.
#pragma once

#include <pybind11/numpy.h>

#include "vm/tensor.h"

namespace ferrule::python {

namespace py = pybind11;

/// A tensor that points into `array`, which must outlive it.
struct BorrowedInput {
  py::array array;
  vm::Tensor tensor;
};

/// Takes a NumPy array or scalar, or anything with `__dlpack__`. Throws an input error that names
/// `parameter` for anything else, and for a dtype that the VM does not have.
BorrowedInput borrow_input(py::handle value, const vm::format::Parameter& parameter);

/// The array takes over the tensor's memory.
py::array to_array(vm::Tensor tensor);

}  // namespace ferrule::python
