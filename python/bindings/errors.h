// How C++ exceptions become the classes of ferrule/_errors.py, in both extension modules.
#pragma once

#include <pybind11/pybind11.h>

#include <exception>
#include <new>
#include <string_view>

#include "vm/error.h"

namespace ferrule::python {

namespace py = pybind11;

/// Names and paths may be any bytes. Those that are not UTF-8 come out escaped.
inline py::str to_str(std::string_view text) {
  return py::bytes(text).attr("decode")("utf-8", "backslashreplace");
}

inline void set_error(const char* class_name, std::string_view message) {
  py::set_error(py::module_::import("ferrule._errors").attr(class_name), to_str(message));
}

inline const char* class_name(vm::ErrorKind kind) {
  switch (kind) {
    case vm::ErrorKind::kRun: return "RunError";
    case vm::ErrorKind::kInput: return "InputError";
    case vm::ErrorKind::kResource: return "ResourceError";
    case vm::ErrorKind::kCancelled: return "Cancelled";
    case vm::ErrorKind::kFormat: return "FormatError";
    case vm::ErrorKind::kIncompatible: return "IncompatibleError";
  }
  __builtin_unreachable();
}

/// Call while handling an exception. Rethrows those that pybind11 translates by itself.
inline void translate_current_exception() {
  try {
    throw;
  } catch (const py::builtin_exception&) {
    throw;
  } catch (const vm::Error& error) {
    set_error(class_name(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    set_error("ResourceError", "out of memory");
  } catch (const std::exception& error) {
    set_error("InternalError", error.what());
  }
}

}  // namespace ferrule::python
