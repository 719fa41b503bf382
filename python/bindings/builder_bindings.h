#pragma once

#include <pybind11/pybind11.h>

namespace ferrule::python {

/// Adds what an importer builds a module from: sizes, types, expressions and the Builder.
void bind_builder(pybind11::module_& module);

}  // namespace ferrule::python
