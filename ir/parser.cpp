#include "ir/parser.h"

#include <ranges>
#include <unordered_map>

#include "ir/builder.h"
#include "ir/lexer.h"
#include "ir/printer.h"
#include "ir/value_parser.h"
#include "ir/verifier.h"

namespace ferrule::ir {
namespace {

using Kind = Token::Kind;

// A name, and the type that the text claims for it, if any.
struct Declaration {
  Token token;
  std::optional<TensorType> type;
};

// The origin of a binding is written after it, so it is attached afterwards.
Expr with_span(const Expr& expr, const Span& span) {
  if (expr->is_atom()) return expr;
  Node node = *expr;
  node.span = span;
  if (auto* call = std::get_if<Call>(&node.form)) {
    for (Expr& arg : call->args) arg = with_span(arg, span);
  }
  return std::make_shared<const Node>(std::move(node));
}

class Parser {
 public:
  Parser(std::string_view text, std::string_view file, const std::map<std::string, Tensor>& data)
      : lexer_(text, file), values_(lexer_), weight_data_(data) {}

  Module module() {
    if (lexer_.accept("ferrule")) {
      const Token version = lexer_.peek();
      if (values_.small_integer() > kTextVersion) {
        lexer_.fail(version, fmt::format("this Ferrule reads up to version {}", kTextVersion));
      }
    }
    Module module;
    while (lexer_.peek().kind != Kind::kEnd) {
      const Token first = lexer_.peek();
      located(first, [&] { item(module); });
    }
    return module;
  }

 private:
  // Gives an error from type inference or size arithmetic its place in the text.
  template <typename Action>
  std::invoke_result_t<Action> located(const Token& token, Action action) {
    try {
      return action();
    } catch (const SyntaxError&) {
      throw;
    } catch (const ProgramError& error) {
      lexer_.fail(token, error.what());
    }
  }

  void item(Module& module) {
    if (lexer_.accept("fn")) {
      module.functions.push_back(function());
    } else if (lexer_.accept("weight")) {
      weight();
    } else if (lexer_.accept("metadata")) {
      const std::string key = lexer_.expect(Kind::kString, "a string").text;
      lexer_.expect("=");
      module.metadata[key] = lexer_.expect(Kind::kString, "a string").text;
    } else {
      lexer_.fail_expecting("'fn', 'weight' or 'metadata'");
    }
  }

  void weight() {
    const Token name = lexer_.expect(Kind::kWeight, "a name such as $w");
    if (name.text.empty()) lexer_.fail(name, "a weight needs a name");
    lexer_.expect(":");
    const TensorType type = values_.tensor_type();
    for (const int64_t size : static_shape(type.shape)) {
      if (size < 0) throw ProgramError("a size may not be negative");
    }
    const auto data = weight_data_.find(name.text);
    const Expr weight = data == weight_data_.end() ? declare_weight(name.text, type)
                                                   : make_weight(name.text, data->second);
    check_type({name, type}, weight->type, {});
    if (!weights_.emplace(name.text, weight).second) lexer_.fail(name, "it is declared twice");
  }

  Function function() {
    Function function{lexer_.expect(Kind::kFunction, "a name such as @main").text, {}, {}, {}};
    scopes_ = {{}};
    lexer_.expect("(");
    values_.list(")", [&] {
      const Token name = lexer_.expect(Kind::kVariable, "a parameter such as %x");
      lexer_.expect(":");
      function.params.push_back(make_var(name.text, {values_.tensor_type()}));
      define(name, function.params.back());
    });

    std::vector<Declaration> results;
    const bool declares_results = lexer_.accept("->");
    if (declares_results) {
      lexer_.expect("(");
      values_.list(")", [&] {
        const Token name = lexer_.peek();
        function.result_names.push_back(values_.identifier());
        results.push_back({name, optional_type()});
      });
    }

    Builder builder;
    function.body = block(builder);
    for (size_t i = 0; i < function.body.results.size(); ++i) {
      if (!declares_results) function.result_names.push_back(fmt::format("output{}", i));
      if (i < results.size())
        check_type(results[i], function.body.results[i]->type, builder.facts());
    }
    return function;
  }

  Block block(Builder& builder) {
    const ValueParser::Nested nested(values_);
    lexer_.expect("{");
    while (!lexer_.accept("return")) {
      const Token first = lexer_.peek();
      located(first, [&] { binding(first, builder); });
      lexer_.accept(";");
    }
    std::vector<Expr> results;
    builder.set_span({});
    values_.list("}", [&] { results.push_back(expression(builder)); });
    return builder.finish(std::move(results));
  }

  void binding(const Token& first, Builder& builder) {
    builder.set_span(lexer_.span(first));
    std::vector<Declaration> names;
    if (first.kind == Kind::kVariable) {
      values_.list("=", [&] {
        const Token name = lexer_.expect(Kind::kVariable, "a variable");
        names.push_back({name, optional_type()});
      });
    } else if (!lexer_.at("check") && !lexer_.at("kernel")) {
      lexer_.fail_expecting("a binding, 'check' or 'return'");
    }

    Binding binding;
    if (lexer_.accept("check")) {
      binding.value = make_check(values_.condition(), lexer_.span(first));
    } else {
      binding.value = lexer_.accept("kernel") ? kernel(builder) : expression(builder);
    }
    if (lexer_.accept("at")) binding.at = values_.dims();
    if (lexer_.accept("from")) {
      binding.value = with_span(binding.value, Span(lexer_.expect(Kind::kString, "a string").text));
    }

    const std::vector<Type> fields = binding.value->type.fields();
    if (fields.size() != names.size()) {
      lexer_.fail(first,
                  fmt::format("{} values are bound to {} names", fields.size(), names.size()));
    }
    for (size_t i = 0; i < names.size(); ++i) {
      check_type(names[i], fields[i], builder.facts());
      const bool alias = binding.value->is_atom();
      binding.vars.push_back(alias ? binding.value : make_var(names[i].token.text, fields[i]));
      define(names[i].token, binding.vars.back());
    }
    if (!binding.value->is_atom()) builder.append(std::move(binding));
  }

  Expr kernel(const Builder& outer) {
    Kernel kernel;
    lexer_.expect("[");
    values_.list("]", [&] {
      lexer_.expect("#");
      const Token id = lexer_.peek();
      if (values_.small_integer() != std::ssize(kernel.space))
        lexer_.fail(id, "axes count from #0");
      lexer_.expect("<");
      kernel.space.push_back({values_.dim(), lexer_.accept("line") ? values_.small_integer() : 0});
    });
    if (lexer_.accept("into")) {
      do {
        kernel.destinations.push_back(variable());
      } while (lexer_.accept(","));
    }
    Builder inner(outer.facts());
    scopes_.emplace_back();
    kernel.body = block(inner);
    scopes_.pop_back();
    return make_kernel(std::move(kernel), {});
  }

  Expr expression(Builder& builder) {
    const ValueParser::Nested nested(values_);
    if (lexer_.peek().kind == Kind::kVariable) return variable();
    if (lexer_.peek().kind == Kind::kWeight) {
      const Token name = lexer_.next();
      if (!weights_.contains(name.text)) lexer_.fail(name, "this weight is not declared");
      return weights_.at(name.text);
    }
    return call_or_literal(lexer_.expect(Kind::kWord, "an expression"), builder);
  }

  Expr call_or_literal(const Token& word, Builder& builder) {
    return located(word, [&] {
      if (const auto dtype = dtype_from_name(word.text))
        return make_literal(values_.literal(*dtype));
      const OpDef& op = find_op(word.text);
      std::vector<Expr> args;
      Attributes attributes;
      lexer_.expect("(");
      values_.list(")", [&] {
        if (lexer_.peek().kind != Kind::kWord) return args.push_back(expression(builder));
        const Token name = lexer_.next();
        if (!lexer_.accept("=")) {
          const ValueParser::Nested nested(values_);
          return args.push_back(call_or_literal(name, builder));
        }
        const auto kind = located(name, [&] { return find_attribute(op, name.text).kind; });
        if (!attributes.emplace(name.text, values_.attribute(kind)).second) {
          lexer_.fail(name, "this attribute is given twice");
        }
      });
      builder.set_span(lexer_.span(word));
      return builder.call(op, std::move(args), std::move(attributes));
    });
  }

  Expr variable() {
    const Token name = lexer_.expect(Kind::kVariable, "a variable");
    for (const auto& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name.text); found != scope.end()) return found->second;
    }
    lexer_.fail(name, "this variable is not defined");
  }

  void define(const Token& name, const Expr& value) {
    if (!scopes_.back().emplace(name.text, value).second) lexer_.fail(name, "it is bound twice");
  }

  std::optional<TensorType> optional_type() {
    return lexer_.accept(":") ? std::optional(values_.tensor_type()) : std::nullopt;
  }

  void check_type(const Declaration& declared, const Type& actual, const SizeFacts& facts) const {
    if (declared.type && !provably_equal({*declared.type}, actual, facts)) {
      lexer_.fail(declared.token,
                  fmt::format("declared as {}, but it is {}", declared.type->str(), actual.str()));
    }
  }

  Lexer lexer_;
  ValueParser values_;
  const std::map<std::string, Tensor>& weight_data_;
  std::unordered_map<std::string, Expr> weights_;
  std::vector<std::unordered_map<std::string, Expr>> scopes_;
};

}  // namespace

Module parse(std::string_view text, std::string_view file,
             const std::map<std::string, Tensor>& weights) {
  Module module = Parser(text, file, weights).module();
  verify(module, Form::kAny);
  return module;
}

}  // namespace ferrule::ir
