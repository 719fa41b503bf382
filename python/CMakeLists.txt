find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 3 CONFIG REQUIRED)

# Two modules, so that a process that only runs saved files never loads LLVM.
pybind11_add_module(_compiler NO_EXTRAS bindings/compiler_module.cpp bindings/builder_bindings.cpp)
target_link_libraries(_compiler PRIVATE ferrule_codegen)

pybind11_add_module(
  _vm NO_EXTRAS bindings/vm_module.cpp bindings/arrays.cpp bindings/data_layout.cpp
  bindings/input_reader.cpp bindings/result_writer.cpp bindings/runner.cpp)
target_link_libraries(_vm PRIVATE ferrule_vm)

install(TARGETS _compiler _vm LIBRARY DESTINATION ferrule)
