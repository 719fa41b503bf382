#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ir/expr.h"

namespace ferrule::ir {

/// What the names of variables, sizes and types mean at one place in a text.
///
/// A text may use one name for sizes in several blocks, while a symbol is unique in its function.
/// So a name stands for a size, which is usually the symbol of the same spelling.
class NameScope {
 public:
  explicit NameScope(const Module& module) : module_(module), levels_(1) {}

  /// What is defined while this lives is forgotten with it.
  class Level {
   public:
    explicit Level(NameScope& scope) : scope_(scope) { scope.levels_.emplace_back(); }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { scope_.levels_.pop_back(); }

   private:
    NameScope& scope_;
  };

  /// Null if there is none.
  Expr find_variable(const std::string& name) const;

  /// False if the innermost level has one of this name.
  bool define_variable(const std::string& name, Expr value);

  /// Whether `written` is just a name, and one that stands for no size yet.
  bool is_new_name(const Dim& written) const;
  void define_size(const Dim& name, Dim size);

  /// These throw ProgramError for a name that means nothing.
  Dim resolve(const Dim& written) const;
  Type resolve(Type written);

 private:
  struct Names {
    std::unordered_map<std::string, Expr> variables;
    std::unordered_map<std::string, Dim> sizes;
  };

  const Dim* find_size(const std::string& name) const;
  void resolve_function(FunctionType& function);

  const Module& module_;
  std::vector<Names> levels_;
};

}  // namespace ferrule::ir
