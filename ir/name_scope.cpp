#include "ir/name_scope.h"

#include <ranges>

namespace ferrule::ir {

Expr NameScope::find_variable(const std::string& name) const {
  for (const Names& level : std::views::reverse(levels_)) {
    if (const auto found = level.variables.find(name); found != level.variables.end())
      return found->second;
  }
  return nullptr;
}

bool NameScope::define_variable(const std::string& name, Expr value) {
  return levels_.back().variables.emplace(name, std::move(value)).second;
}

const Dim* NameScope::find_size(const std::string& name) const {
  for (const Names& level : std::views::reverse(levels_)) {
    if (const auto found = level.sizes.find(name); found != level.sizes.end())
      return &found->second;
  }
  return nullptr;
}

bool NameScope::is_new_name(const Dim& written) const {
  return written.is(AtomKind::kSymbol) && !written.is_open() &&
         find_size(written.atom()->name) == nullptr;
}

void NameScope::define_size(const Dim& name, Dim size) {
  levels_.back().sizes.emplace(name.atom()->name, std::move(size));
}

Dim NameScope::resolve(const Dim& written) const {
  if (written.is_open()) return written;
  std::map<Dim, Dim> replacements;
  written.any_atom([&](const Atom& atom) {
    if (atom.kind != AtomKind::kSymbol) return false;
    const Dim name(atom);
    const Dim* size = find_size(atom.name);
    if (size == nullptr) throw ProgramError("nothing binds {}", name);
    if (*size != name) replacements.emplace(name, *size);
    return false;
  });
  return replacements.empty() ? written : SizeFacts().substitute(written, replacements);
}

Type NameScope::resolve(Type written) {
  if (Shape* sizes = written.sizes()) {
    for (Dim& size : *sizes) size = resolve(size);
  } else if (auto* tuple = std::get_if<TupleType>(&written.form)) {
    for (Type& field : tuple->fields) field = resolve(std::move(field));
  } else if (auto* function = std::get_if<FunctionType>(&written.form)) {
    resolve_function(*function);
  } else if (const auto* data = written.as<DataType>()) {
    if (module_.find_data_type(data->name) == nullptr)
      throw ProgramError("there is no type {}", written.str());
  }
  return written;
}

// Each new name that is a whole size of a parameter is the function's own.
void NameScope::resolve_function(FunctionType& function) {
  const Level level(*this);
  for (const Type& param : function.params) {
    if (param.sizes() == nullptr) continue;
    for (const Dim& size : *param.sizes()) {
      if (!is_new_name(size)) continue;
      define_size(size, size);
      function.own_symbols.push_back(size.atom()->name);
    }
  }
  for (Type& param : function.params) param = resolve(std::move(param));
  for (Type& result : function.results) result = resolve(std::move(result));
}

}  // namespace ferrule::ir
