// The part of FunctionParser that reads what has blocks in it: kernels, branches and functions.
#include <algorithm>

#include "ir/function_parser.h"
#include "ir/names.h"
#include "ir/ops/ops.h"

namespace ferrule::ir {

Expr FunctionParser::kernel(const Builder& outer) {
  Kernel kernel;
  lexer_.expect("[");
  values_.list("]", [&] {
    lexer_.expect("#");
    const Token id = lexer_.peek();
    if (values_.small_integer() != std::ssize(kernel.space)) lexer_.fail(id, "axes count from #0");
    lexer_.expect("<");
    kernel.space.push_back({resolved([&] { return values_.dim(); }),
                            lexer_.accept("line") ? values_.small_integer() : 0});
  });
  if (lexer_.accept("into")) {
    do {
      kernel.destinations.push_back(variable());
    } while (lexer_.accept(","));
  }
  kernel.body = branch(outer).body;
  return make_kernel(std::move(kernel), {});
}

Region FunctionParser::branch(const Builder& outer) {
  const NameScope::Level level(scope_);
  Builder inner = outer.nested();
  return {{}, block(inner)};
}

Expr FunctionParser::conditional(Builder& outer) {
  const Token keyword = lexer_.next();
  const Token first = lexer_.peek();
  const Expr subject = outer.bind(operand(outer), "condition");
  if (subject->type.as<DataType>() != nullptr)
    lexer_.fail(first, fmt::format("expected bool[] or shape[n], got {}", subject->type.str()));

  std::vector<Region> arms(2);
  arms[1] = branch(outer);
  lexer_.expect("else");
  if (lexer_.at("if")) {
    const ValueParser::Nested nested(values_);
    const NameScope::Level level(scope_);
    Builder inner = outer.nested();
    arms[0].body = inner.finish(inner.bind_all(expression(inner)));
  } else {
    arms[0] = branch(outer);
  }
  outer.set_span(lexer_.span(keyword));
  return outer.match(subject, std::move(arms));
}

Expr FunctionParser::match(Builder& outer) {
  const Token keyword = lexer_.next();
  const Token first = lexer_.peek();
  const Expr subject = operand(outer);
  const auto* type = subject->type.as<DataType>();
  if (type == nullptr)
    lexer_.fail(first, fmt::format("expected a value of a data type, got {}", subject->type.str()));
  const auto& variants = globals_.module.find_data_type(type->name)->variants;

  std::vector<Region> arms(variants.size());
  std::map<size_t, std::string> missing;
  for (size_t tag = 0; tag < variants.size(); ++tag)
    missing[tag] = spell_identifier(variants[tag].name);
  lexer_.expect("{");
  while (!lexer_.accept("}")) {
    const Token name = lexer_.peek();
    if (lexer_.accept("_")) {
      if (missing.empty()) lexer_.fail(name, "every variant already has an arm");
      const std::function<Block()> body = default_arm(missing.size(), outer);
      for (const auto& [tag, spelling] : std::exchange(missing, {})) {
        for (const Type& field : variants[tag].fields)
          arms[tag].params.push_back(outer.nested().parameter("_", field));
        arms[tag].body = body();
      }
      continue;
    }
    if (!name.is_identifier()) lexer_.fail_expecting("a variant, '_' or '}'");
    const auto variant = std::ranges::find(variants, name.text, &DataDefinition::Variant::name);
    if (variant == variants.end())
      lexer_.fail(name, fmt::format("{} has no such variant", subject->type.str()));
    const size_t tag = variant - variants.begin();
    if (missing.erase(tag) == 0) lexer_.fail(name, "this variant already has an arm");
    arms[tag] = arm(*variant, outer);
  }
  if (!missing.empty())
    lexer_.fail(keyword, fmt::format("this match has no arm for {}", missing.begin()->second));
  outer.set_span(lexer_.span(keyword));
  return outer.match(subject, std::move(arms));
}

Region FunctionParser::arm(const DataDefinition::Variant& variant, const Builder& outer) {
  const Token first = lexer_.next();
  Declarations names;
  if (lexer_.accept("(")) {
    values_.list(")", [&] {
      names.push_back(lexer_.at("_") ? Declaration{lexer_.next(), {}}
                                     : declaration("a variable or '_'"));
    });
  }
  if (names.size() != variant.fields.size()) {
    lexer_.fail(first, fmt::format("this variant has {} fields, not {}", variant.fields.size(),
                                   names.size()));
  }
  const NameScope::Level level(scope_);
  Builder inner = outer.nested();
  inner.set_span(lexer_.span(first));
  std::vector<Expr> params;
  for (size_t i = 0; i < names.size(); ++i) {
    const Token& name = names[i].token;
    params.push_back(inner.parameter(name.text, name_sizes(variant.fields[i], names[i], inner)));
    if (name.kind == Token::Kind::kVariable) accept_variable(names[i], params.back(), inner);
  }
  return {std::move(params), block(inner)};
}

// Gives what makes the body of each arm that `_` stands for. Code that several arms share becomes a
// local function: copies of it would multiply with nesting.
std::function<Block()> FunctionParser::default_arm(size_t uses, Builder& outer) {
  outer.set_span(lexer_.span(lexer_.peek()));
  Region region = branch(outer);
  if (uses == 1 || region.body.bindings.empty())
    return [body = std::move(region.body)] { return body; };
  const Expr shared = make_var("otherwise", {outer.signature({}, outer.infer_results(region))});
  outer.define_function(shared, std::move(region));
  return [shared, &outer] {
    Builder inner = outer.nested();
    return inner.finish(inner.bind_all(inner.call(ops::kApply, {shared})));
  };
}

// Binds a local function, under `name` if it has one.
Expr FunctionParser::lambda(Builder& outer, const Declaration* name) {
  const Token keyword = lexer_.next();
  const std::string spelling = name != nullptr ? name->token.text : "lambda";
  Expr var;
  Region region;
  {
    const NameScope::Level level(scope_);
    Builder inner = outer.nested();
    region.params = parameters(inner);
    std::optional<Declarations> results;
    if (lexer_.accept("->")) {
      results.emplace();
      std::vector<Type> types;
      lexer_.expect("(");
      values_.list(")", [&] {
        const Token first = lexer_.peek();
        types.push_back(resolve(first, values_.type()));
        results->push_back({first, types.back()});
      });
      var = make_var(spelling, {outer.signature(region.params, std::move(types))});
      // A parameter of the same name hides the function.
      if (name != nullptr) scope_.define_variable(spelling, var);
    }
    region.body = block(inner, results);
  }
  if (var == nullptr)
    var = make_var(spelling, {outer.signature(region.params, outer.infer_results(region))});
  outer.set_span((name != nullptr ? origin() : std::nullopt).value_or(lexer_.span(keyword)));
  outer.define_function(var, std::move(region));
  if (name != nullptr) accept_variable(*name, var, outer);
  return var;
}

}  // namespace ferrule::ir
