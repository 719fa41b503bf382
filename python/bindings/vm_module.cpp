// ferrule._vm: loads, describes and runs executables. ferrule/_vm.pyi lists what it exports.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "arrays.h"
#include "errors.h"
#include "gil.h"
#include "vm/bytecode.h"
#include "vm/executable.h"
#include "vm/native_library.h"
#include "vm/virtual_machine.h"

namespace ferrule::python {
namespace {

namespace format = vm::format;
using vm::Executable;

const format::Function& entry(const Executable& executable) { return executable.function("main"); }

py::str text(const flatbuffers::String* string) { return to_str(string->string_view()); }

template <typename Items, typename Convert>
py::list to_list(const Items* items, Convert convert) {
  py::list list;
  for (const auto& item : *items) list.append(convert(item));
  return list;
}

/// A VirtualMachine that takes and gives Python objects.
class Runner {
 public:
  Runner(std::shared_ptr<Executable> executable, std::optional<int> threads)
      : function_(entry(*executable)),
        machine_(std::move(executable),
                 threads ? std::make_shared<vm::ThreadPool>(*threads) : vm::ThreadPool::shared()),
        names_(to_list(function_.inputs(), [](const auto* input) { return text(input->name()); })) {
  }

  int threads() const { return machine_.threads(); }

  py::tuple run_by_name(const py::dict& inputs) {
    if (inputs.size() != names_.size()) throw wrong_names(inputs);
    py::tuple ordered(names_.size());
    for (size_t i = 0; i < names_.size(); ++i) {
      if (!inputs.contains(names_[i])) throw wrong_names(inputs);
      ordered[i] = inputs[names_[i]];
    }
    return run(ordered);
  }

  py::tuple run(const py::tuple& values) {
    if (values.size() != names_.size()) {
      throw input_error(
          vm::concatenate("expected ", names_.size(), " inputs, got ", values.size()));
    }
    std::vector<py::array> arrays;
    std::vector<vm::Tensor> tensors;
    arrays.reserve(values.size());
    tensors.reserve(values.size());
    for (uint32_t i = 0; i < values.size(); ++i) {
      auto [array, tensor] = borrow_input(values[i], *function_.inputs()->Get(i));
      arrays.push_back(std::move(array));
      tensors.push_back(std::move(tensor));
    }
    {
      const GilRelease unlocked;
      tensors = machine_.run(function_, tensors);
    }
    py::tuple results(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) results[i] = to_array(std::move(tensors[i]));
    return results;
  }

 private:
  vm::Error wrong_names(const py::dict& inputs) const {
    std::string faults;
    const auto report = [&](const char* fault, py::handle name) {
      faults += vm::concatenate(faults.empty() ? "" : ", ", fault, " input ",
                                std::string(py::repr(name)));
    };
    for (const py::handle name : names_) {
      if (!inputs.contains(name)) report("missing", name);
    }
    for (const auto& given : inputs) {
      if (!names_.contains(given.first)) report("unknown", given.first);
    }
    return input_error(faults);
  }

  vm::Error input_error(const std::string& fault) const {
    std::string signature;
    for (const format::Parameter* input : *function_.inputs()) {
      signature += vm::concatenate(signature.empty() ? "" : ", ", input->name()->str(), ": ",
                                   vm::describe(*input));
    }
    return vm::Error(vm::ErrorKind::kInput, fault, "; the model takes (", signature, ")");
  }

  const format::Function& function_;
  vm::VirtualMachine machine_;
  py::tuple names_;
};

std::shared_ptr<Executable> copy_image(const py::buffer& image) {
  const py::buffer_info bytes = image.request();
  const GilRelease unlocked;
  vm::Pages pages(bytes.size);
  std::copy_n(static_cast<const std::byte*>(bytes.ptr), bytes.size, pages.data());
  return std::make_shared<Executable>(std::move(pages));
}

py::list describe(const format::Function& function,
                  const flatbuffers::Vector<flatbuffers::Offset<format::Parameter>>* parameters) {
  const auto describe_size = [&](const format::Size* size) -> py::object {
    if (size->symbol() >= 0) return text(function.symbols()->Get(size->symbol()));
    if (size->text() != nullptr) return text(size->text());
    return py::int_(size->value());
  };
  return to_list(parameters, [&](const format::Parameter* parameter) {
    return py::make_tuple(text(parameter->name()), vm::name(parameter->type()),
                          py::tuple(to_list(parameter->shape(), describe_size)));
  });
}

py::list inputs(const Executable& self) { return describe(entry(self), entry(self).inputs()); }

py::list outputs(const Executable& self) { return describe(entry(self), entry(self).outputs()); }

py::list metadata(const Executable& self) {
  return to_list(self.program().properties(), [](const format::Property* property) {
    return py::make_tuple(text(property->key()), text(property->value()));
  });
}

py::list launches(const Executable& self) {
  return to_list(entry(self).launches(), [&](const format::LaunchSite* site) {
    return py::make_tuple(text(self.program().kernels()->Get(site->kernel())), text(site->ops()),
                          to_list(site->origins(), text));
  });
}

py::list libraries(const Executable& self) {
  return to_list(self.program().libraries(), [](const format::Library* library) {
    return py::make_tuple(text(library->target()), library->data()->size());
  });
}

py::list weights(const Executable& self) {
  return to_list(self.program().weights(), [](const format::Weight* weight) {
    return py::make_tuple(text(weight->name()), weight->data()->size());
  });
}

py::str disassemble(const Executable& self) {
  return to_str(vm::disassemble(self.program(), entry(self)));
}

py::buffer_info image(const Executable& self) {
  return {reinterpret_cast<const uint8_t*>(self.image().data()), std::ssize(self.image())};
}

void translate(std::exception_ptr exception) {
  try {
    std::rethrow_exception(std::move(exception));
  } catch (...) {
    translate_current_exception();
  }
}

}  // namespace

PYBIND11_MODULE(_vm, module) {
  py::register_local_exception_translator(translate);
  module.attr("MAX_THREADS") = vm::ThreadPool::kMaxThreads;
  module.def("host_supports", vm::host_supports);

  py::class_<Executable, std::shared_ptr<Executable>>(module, "Executable", py::buffer_protocol())
      .def(py::init(&copy_image))
      .def_static("load", Executable::load, py::call_guard<GilRelease>())
      .def_buffer(image)
      .def("inputs", inputs)
      .def("outputs", outputs)
      .def("metadata", metadata)
      .def("launches", launches)
      .def("libraries", libraries)
      .def("weights", weights)
      .def("disassemble", disassemble);

  py::class_<Runner>(module, "Runner")
      .def(py::init<std::shared_ptr<Executable>, std::optional<int>>())
      .def_property_readonly("threads", &Runner::threads)
      .def("run", &Runner::run)
      .def("run_by_name", &Runner::run_by_name);
}

}  // namespace ferrule::python
