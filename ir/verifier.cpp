#include "ir/verifier.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "ir/builder.h"

namespace ferrule::ir {
namespace {

class FunctionVerifier {
 public:
  explicit FunctionVerifier(Form form) : form_(form) {}

  void verify(const Function& function) {
    std::set<std::string> names;
    for (const Expr& param : function.params) {
      if (!names.insert(param->name()).second) {
        throw ProgramError("two parameters are named '{}'", param->name());
      }
      verify_parameter(param);
    }
    if (function.result_names.size() != function.body.results.size()) {
      throw ProgramError("it declares {} results and returns {}", function.result_names.size(),
                         function.body.results.size());
    }
    verify_block(function.body, nullptr);
  }

 private:
  void verify_parameter(const Expr& param) {
    if (param->tensor().rank() > kMaxRank) {
      throw ProgramError("parameter '{}': the rank may not exceed {}", param->name(), kMaxRank);
    }
    for (const Dim& size : param->tensor().shape) {
      if (size.is(AtomKind::kSymbol)) {
        symbols_.insert(size.atom()->name);
      } else if (size.constant().value_or(-1) < 0 || size.offset() > kMaxSize) {
        throw ProgramError("parameter '{}': size {} is neither a symbol nor a number from 0 to {}",
                           param->name(), size, kMaxSize);
      }
    }
    scope_.insert(param.get());
  }

  void verify_block(const Block& block, const Kernel* kernel) {
    std::vector<const Node*> defined;
    for (const Binding& binding : block.bindings) {
      try {
        verify_binding(binding, kernel);
        for (const Expr& var : binding.vars) {
          // In its body, a kernel's destination names the value that it will receive.
          const bool rebinds =
              kernel != nullptr && std::ranges::count(kernel->destinations, var) != 0;
          if (scope_.insert(var.get()).second) {
            defined.push_back(var.get());
          } else if (!rebinds) {
            throw ProgramError("%{} is bound twice", var->name());
          }
        }
      } catch (const ProgramError& error) {
        throw error.at(binding.value->span.text());
      }
    }
    for (const Expr& result : block.results) {
      verify_operand(result, kernel);
      result->tensor();
    }
    if (kernel != nullptr || form_ >= Form::kFused) verify_distinct_results(block);
    for (const Node* var : defined) scope_.erase(var);
  }

  static void verify_distinct_results(const Block& block) {
    std::unordered_set<const Node*> unreturned;
    for (const Binding& binding : block.bindings) {
      for (const Expr& var : binding.vars) unreturned.insert(var.get());
    }
    for (const Expr& result : block.results) {
      if (unreturned.erase(result.get()) == 0) {
        throw ProgramError("each result must be computed for the purpose");
      }
    }
  }

  void verify_binding(const Binding& binding, const Kernel* kernel) {
    const Node& value = *binding.value;
    if (binding.at) {
      if (kernel == nullptr) throw ProgramError("'at' is only for bindings in a kernel");
      for (const Dim& dim : *binding.at) verify_dim(dim, kernel->space.size());
    }
    if (value.as<Call>() != nullptr) {
      verify_call(value, kernel);
    } else if (const auto* check = value.as<Check>()) {
      if (kernel != nullptr) {
        throw ProgramError("the check {} must come before the kernel", check->condition.str());
      }
      verify_dim(check->condition.lhs);
      verify_dim(check->condition.rhs);
      replay_.append(binding);
    } else if (kernel != nullptr || value.is_atom()) {
      throw ProgramError("expected a call");
    } else {
      verify_kernel(*value.as<Kernel>());
    }
    std::vector<Type> declared;
    for (const Expr& var : binding.vars) declared.push_back(var->type);
    verify_type(Type::from_fields(declared), value.type);
  }

  void verify_kernel(const Kernel& kernel) {
    if (form_ == Form::kSource || form_ == Form::kAnf)
      throw ProgramError("a kernel is out of place");
    const bool allocated = !kernel.destinations.empty();
    if (form_ != Form::kAny && allocated != (form_ == Form::kAllocated)) {
      throw ProgramError("kernels have destinations exactly when memory is explicit");
    }
    if (allocated && kernel.destinations.size() != kernel.body.results.size()) {
      throw ProgramError("a kernel needs one destination for each result");
    }
    for (const Axis& axis : kernel.space) verify_dim(axis.extent);
    for (size_t i = 0; i < kernel.destinations.size(); ++i) {
      verify_operand(kernel.destinations[i], &kernel);
      verify_type(kernel.destinations[i]->type, kernel.body.results[i]->type);
    }
    verify_block(kernel.body, &kernel);
  }

  bool allows(Dialect dialect, bool in_kernel) const {
    if (in_kernel) return dialect == Dialect::kTensor;
    if (form_ == Form::kAny) return true;
    switch (dialect) {
      case Dialect::kTensor: return form_ < Form::kFused;
      case Dialect::kShape: return form_ >= Form::kShaped;
      case Dialect::kMemory: return form_ >= Form::kAllocated;
    }
    __builtin_unreachable();
  }

  void verify_call(const Node& node, const Kernel* kernel) {
    const Call& call = *node.as<Call>();
    if (!allows(call.op->dialect, kernel != nullptr)) {
      throw ProgramError("{} is not allowed at this stage", call.op->name);
    }
    for (const Expr& arg : call.args) verify_operand(arg, kernel);
    for_each_dim(call.attributes, [&](const Dim& dim) { verify_dim(dim); });

    const size_t checks = replay_.binding_count();
    const Expr again = replay_.call(*call.op, call.args, call.attributes);
    if (replay_.binding_count() != checks) {
      const Block missing = replay_.finish({});
      throw ProgramError("{} needs the check {}", call.op->name,
                         missing.bindings.back().value->as<Check>()->condition.str());
    }
    verify_type(node.type, again->type);
  }

  void verify_operand(const Expr& operand, const Kernel* kernel) {
    if (operand->as<Var>() != nullptr && !scope_.contains(operand.get())) {
      throw ProgramError("%{} is not in scope", operand->name());
    }
    if (operand->is_atom()) return;
    if (operand->as<Call>() == nullptr || kernel != nullptr || form_ >= Form::kAnf) {
      throw ProgramError("expected a variable or a constant");
    }
    verify_call(*operand, kernel);
  }

  void verify_type(const Type& stated, const Type& inferred) const {
    if (!provably_equal(stated, inferred, replay_.facts())) {
      throw ProgramError("expected {}, got {}", stated.str(), inferred.str());
    }
  }

  void verify_dim(const Dim& dim, size_t index_count = 0) const {
    dim.any_atom([&](const Atom& atom) {
      if ((atom.kind == AtomKind::kSymbol && !symbols_.contains(atom.name)) ||
          (atom.kind == AtomKind::kIndex && static_cast<size_t>(atom.id) >= index_count)) {
        throw ProgramError("nothing binds {}", Dim(atom));
      }
      return false;
    });
  }

  Form form_;
  Builder replay_;  // Holds the checks seen so far, and types each call again under them.
  std::unordered_set<const Node*> scope_;
  std::unordered_set<std::string> symbols_;
};

}  // namespace

void verify(const Module& module, Form form) {
  std::set<std::string> names;
  for (const Expr& weight : module.weights()) {
    if (!names.insert(weight->name()).second) {
      throw ProgramError("two weights are named '{}'", weight->name());
    }
  }
  names.clear();
  for (const Function& function : module.functions) {
    try {
      if (!names.insert(function.name).second) throw ProgramError("it is defined twice");
      FunctionVerifier(form).verify(function);
    } catch (const ProgramError& error) {
      throw error.at("@" + function.name);
    }
  }
}

}  // namespace ferrule::ir
