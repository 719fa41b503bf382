#include "ir/printer.h"

#include <unordered_map>
#include <unordered_set>

#include "ir/names.h"
#include "ir/op.h"

namespace ferrule::ir {
namespace {

template <typename Range, typename Print>
std::string joined(const Range& items, Print print_item) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += ", ";
    text += print_item(item);
  }
  return text;
}

std::string print_attribute(std::string_view name, const Attribute& value) {
  return std::visit(
      [&]<typename Value>(const Value& v) {
        if constexpr (std::is_same_v<Value, std::vector<Dim>>) {
          return fmt::format("{}=[{}]", name, fmt::join(v, ", "));
        } else {
          return fmt::format("{}={}", name, v);
        }
      },
      value);
}

class FunctionPrinter {
 public:
  explicit FunctionPrinter(const PrintOptions& options) : options_(options) {}

  std::string print(const Function& function) {
    const std::string params = joined(function.params, [&](const Expr& param) {
      return define(param) + ": " + param->type.str();
    });
    const SizeFacts facts = function.facts();
    size_t position = 0;
    const std::string results = joined(function.body.results, [&](const Expr& result) {
      return spell_identifier(function.result_names[position++]) + ": " +
             simplify(result->type, facts).str();
    });
    return fmt::format("fn @{}({}) -> ({}) {}\n", spell_name(function.name), params, results,
                       print(function.body, ""));
  }

 private:
  // Gives `var` its own name if that is free, and else the name with a number after it.
  std::string define(const Expr& var) {
    const auto earlier = names_.find(var.get());
    std::string name = earlier != names_.end() ? earlier->second : var->name();
    while (!taken_.insert(name).second)
      name = fmt::format("{}.{}", var->name(), ++suffixes_[var->name()]);
    names_[var.get()] = name;
    return "%" + spell_name(name);
  }

  std::string print(const Block& block, const std::string& indent) {
    std::string text = "{\n";
    for (const Binding& binding : block.bindings) text += print(binding, indent + "  ");
    text += fmt::format("{0}  return{1}{2}\n{0}}}", indent, block.results.empty() ? "" : " ",
                        print(block.results));
    for (const Binding& binding : block.bindings) {
      for (const Expr& var : binding.vars) taken_.erase(names_[var.get()]);
    }
    return text;
  }

  std::string print(const Binding& binding, const std::string& indent) {
    const auto* kernel = binding.value->as<Kernel>();
    const std::string value = kernel != nullptr ? print(*kernel, indent) : print(binding.value);
    std::string text = indent + joined(binding.vars, [&](const Expr& var) {
                         const bool typed = options_.types && var->type.as<TensorType>() != nullptr;
                         return define(var) + (typed ? ": " + var->type.str() : "");
                       });
    text += (binding.vars.empty() ? "" : " = ") + value;
    if (binding.at) text += fmt::format(" at [{}]", fmt::join(*binding.at, ", "));
    if (options_.spans && !binding.value->span.empty()) {
      text += " from " + quoted(binding.value->span.text());
    }
    return text + "\n";
  }

  std::string print(const Kernel& kernel, const std::string& indent) {
    int id = 0;
    std::string text =
        "kernel [" +
        joined(kernel.space,
               [&](const Axis& axis) {
                 return fmt::format("#{} < {}{}", id++, axis.extent,
                                    axis.line == 0 ? "" : fmt::format(" line {}", axis.line));
               }) +
        "] ";
    if (!kernel.destinations.empty()) text += "into " + print(kernel.destinations) + " ";

    // The body may reuse a destination's name for the value that it receives.
    std::vector<std::string> lent;
    for (const Expr& destination : kernel.destinations) lent.push_back(names_[destination.get()]);
    for (const std::string& name : lent) taken_.erase(name);
    text += print(kernel.body, indent);
    taken_.insert(lent.begin(), lent.end());
    return text;
  }

  std::string print(const std::vector<Expr>& exprs) {
    return joined(exprs, [&](const Expr& expr) { return print(expr); });
  }

  std::string print(const Expr& expr) {
    if (expr->as<Var>() != nullptr) {
      const auto found = names_.find(expr.get());
      return "%" + spell_name(found != names_.end() ? found->second : expr->name());
    }
    if (const Tensor* literal = expr->literal()) return ir::print(*literal);
    if (expr->as<Constant>() != nullptr) return "$" + spell_name(expr->name());
    if (const auto* check = expr->as<Check>()) return "check " + check->condition.str();

    const Call& call = std::get<Call>(expr->form);
    std::string text = print(call.args);
    for (const AttributeSpec& spec : call.op->attributes) {
      text += text.empty() ? "" : ", ";
      text += print_attribute(spec.name, call.attributes.find(spec.name)->second);
    }
    return fmt::format("{}({})", call.op->name, text);
  }

  const PrintOptions& options_;
  std::unordered_map<const Node*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> suffixes_;
};

}  // namespace

std::string print(const Module& module, const PrintOptions& options) {
  std::string header;
  for (const auto& [key, value] : module.metadata) {
    header += fmt::format("metadata {} = {}\n", quoted(key), quoted(value));
  }
  for (const Expr& weight : module.weights()) {
    header += fmt::format("weight ${}: {}\n", spell_name(weight->name()), weight->type.str());
  }
  std::string text =
      fmt::format("ferrule {}\n{}{}", kTextVersion, header.empty() ? "" : "\n", header);
  for (const Function& function : module.functions) text += "\n" + print(function, options);
  return text;
}

std::string print(const Function& function, const PrintOptions& options) {
  return FunctionPrinter(options).print(function);
}

std::string print(const Attributes& attributes) {
  return joined(attributes,
                [](const auto& entry) { return print_attribute(entry.first, entry.second); });
}

std::string print(const Tensor& literal) {
  std::string text(name(literal.dtype()));
  if (!literal.shape().empty()) text += fmt::format("[{}]", fmt::join(literal.shape(), ", "));
  text += '(';
  for (int64_t i = 0; i < literal.size(); ++i) text += (i == 0 ? "" : ", ") + literal.at(i).str();
  return text + ')';
}

}  // namespace ferrule::ir
