#include "codegen/bytecode_emitter.h"

#include <algorithm>

#include "codegen/cpu/schedule.h"
#include "ir/ops/ops.h"
#include "vm/bytecode.h"

namespace ferrule::codegen {
namespace {

using flatbuffers::Offset;
using ir::Dim;
using ir::Expr;
using vm::Opcode;
namespace format = vm::format;

Opcode opcode_of(ir::AtomKind kind) {
  switch (kind) {
    case ir::AtomKind::kMin: return Opcode::kMinimum;
    case ir::AtomKind::kMax: return Opcode::kMaximum;
    case ir::AtomKind::kFloorDiv: return Opcode::kFloorDivide;
    case ir::AtomKind::kBroadcast: return Opcode::kBroadcast;
    default: throw ir::InternalError("a variable has no register");
  }
}

Opcode opcode_of(ir::Relation relation) {
  switch (relation) {
    case ir::Relation::kEqual: return Opcode::kRequireEqual;
    case ir::Relation::kLessEqual: return Opcode::kRequireAtMost;
    case ir::Relation::kBroadcastable: return Opcode::kRequireBroadcast;
  }
  __builtin_unreachable();
}

// Code is straight-line, so each size and each object gets a register for good when first needed.
class FunctionEmitter {
 public:
  FunctionEmitter(const ir::Function& function, ProgramWriter& program)
      : function_(function), facts_(function.facts()), program_(program), out_(program.metadata()) {
    for (const Expr& param : function.params) {
      define(param);
      for (const Dim& size : param->tensor().shape) {
        if (!size.constant() && integers_.emplace(size, symbols_.size()).second) {
          symbols_.push_back(size.atom()->name);
        }
      }
    }
  }

  Offset<format::Function> emit() {
    for (const ir::Binding& binding : function_.body.bindings) {
      if (const auto* check = binding.value->as<ir::Check>()) {
        emit_check(check->condition, binding.value->span);
      } else if (const auto* kernel = binding.value->as<ir::Kernel>()) {
        emit_launch(*kernel);
      } else {
        emit_call(binding.vars[0], *binding.value->as<ir::Call>());
      }
    }
    encode(Opcode::kReturn, {objects(function_.body.results)}, code_);

    std::vector<Offset<format::Parameter>> inputs;
    std::vector<Offset<format::Parameter>> outputs;
    inputs.reserve(function_.params.size());
    outputs.reserve(function_.result_names.size());
    for (const Expr& param : function_.params)
      inputs.push_back(describe(param->name(), param->type));
    for (size_t i = 0; i < function_.result_names.size(); ++i) {
      outputs.push_back(
          describe(function_.result_names[i], simplify(function_.body.results[i]->type, facts_)));
    }
    const auto symbols = strings(symbols_);
    return format::CreateFunctionDirect(out_, function_.name.c_str(), &symbols, &inputs, &outputs,
                                        integers_.size(), objects_.size(), &code_, &checks_,
                                        &launches_);
  }

 private:
  void emit_check(const ir::Condition& condition, const ir::Span& span) {
    encode(opcode_of(condition.relation),
           {integer(condition.lhs), integer(condition.rhs), std::ssize(checks_)}, code_);
    std::vector<uint32_t> symbols;
    for (uint32_t i = 0; i < symbols_.size(); ++i) {
      const Dim symbol = Dim::symbol(symbols_[i]);
      if (condition.lhs.contains(symbol) || condition.rhs.contains(symbol)) symbols.push_back(i);
    }
    checks_.push_back(format::CreateCheckSiteDirect(out_, condition.str().c_str(),
                                                    std::string(span.text()).c_str(), &symbols));
  }

  void emit_call(const Expr& var, const ir::Call& call) {
    const ir::OpArgs args(call, facts_);
    const int64_t result = define(var);
    if (call.op == &ir::ops::kShape) {
      encode(Opcode::kMakeShape, {result, integers(args.dims("dims"))}, code_);
    } else if (call.op == &ir::ops::kView) {
      encode(Opcode::kView,
             {result, object(call.args[0]), object(call.args[1]), integer(args.dim("offset")),
              static_cast<int64_t>(element_type(args.dtype("dtype")))},
             code_);
    } else {
      encode(call.op == &ir::ops::kAllocArena ? Opcode::kAllocArena : Opcode::kAllocStorage,
             {result, integer(args.dim("bytes"))}, code_);
    }
  }

  void emit_launch(const ir::Kernel& kernel) {
    cpu::ScheduledKernel scheduled = cpu::schedule(expand(kernel, facts_), program_.target());
    encode(
        Opcode::kLaunch,
        {std::ssize(launches_), integer(scheduled.tasks), integer(scheduled.cycles),
         integer(scheduled.scratch_bytes), objects(scheduled.buffers), integers(scheduled.sizes)},
        code_);
    std::vector<std::string_view> ops;
    std::vector<std::string> origins;
    for (const ir::Binding& binding : kernel.body.bindings) {
      ops.push_back(binding.value->as<ir::Call>()->op->name);
      const std::string_view origin = binding.value->span.text();
      if (!origin.empty() && std::ranges::count(origins, origin) == 0) origins.emplace_back(origin);
    }
    const auto origin_texts = strings(origins);
    const auto faults = strings(scheduled.faults);
    launches_.push_back(format::CreateLaunchSiteDirect(
        out_, program_.add_kernel(std::move(scheduled.body)),
        fmt::to_string(fmt::join(ops, " ")).c_str(), &origin_texts, &faults));
  }

  int64_t define(const Expr& atom) { return objects_.emplace(atom, objects_.size()).first->second; }

  int64_t object(const Expr& atom) {
    if (!objects_.contains(atom)) {
      encode(Opcode::kLoadWeight, {define(atom), program_.add_weight(atom)}, code_);
    }
    return objects_.at(atom);
  }

  int64_t integer(const Dim& dim) {
    if (const auto found = integers_.find(dim); found != integers_.end()) return found->second;
    if (dim.constant()) {
      const int64_t result = integers_.emplace(dim, integers_.size()).first->second;
      encode(Opcode::kLoadInteger, {result, dim.offset()}, code_);
      return result;
    }
    const auto [opcode, a, b] = last_step(dim);
    const int64_t first = integer(a);
    const int64_t second = integer(b);
    const int64_t result = integers_.emplace(dim, integers_.size()).first->second;
    encode(opcode, {result, first, second}, code_);
    return result;
  }

  // The instruction that gives `dim`, and its operands.
  static std::tuple<Opcode, Dim, Dim> last_step(const Dim& dim) {
    if (const ir::Atom* atom = dim.atom()) return {opcode_of(atom->kind), atom->lhs, atom->rhs};
    if (dim.offset() != 0) return {Opcode::kAdd, dim - dim.offset(), dim.offset()};
    if (const auto terms = dim.terms(); terms.size() > 1) {
      Dim half = 0;
      for (const ir::Term& term : terms.first(terms.size() / 2)) half = half + Dim(term);
      return {Opcode::kAdd, half, dim - half};
    }
    auto [coefficient, factors] = dim.terms().front();
    if (coefficient != 1) return {Opcode::kMultiply, Dim(ir::Term{1, factors}), coefficient};
    const Dim last(ir::Term{1, {factors.back()}});
    factors.pop_back();
    return {Opcode::kMultiply, Dim(ir::Term{1, factors}), last};
  }

  std::vector<int64_t> objects(const std::vector<Expr>& atoms) {
    std::vector<int64_t> registers(atoms.size());
    std::ranges::transform(atoms, registers.begin(),
                           [&](const Expr& atom) { return object(atom); });
    return registers;
  }

  std::vector<int64_t> integers(const std::vector<Dim>& dims) {
    std::vector<int64_t> registers(dims.size());
    std::ranges::transform(dims, registers.begin(), [&](const Dim& dim) { return integer(dim); });
    return registers;
  }

  std::vector<Offset<flatbuffers::String>> strings(const std::vector<std::string>& texts) {
    std::vector<Offset<flatbuffers::String>> offsets(texts.size());
    std::ranges::transform(texts, offsets.begin(),
                           [&](const std::string& text) { return out_.CreateString(text); });
    return offsets;
  }

  Offset<format::Parameter> describe(const std::string& name, const ir::Type& type) {
    std::vector<Offset<format::Size>> shape;
    for (const Dim& size : type.tensor().shape) {
      if (size.constant()) {
        shape.push_back(format::CreateSize(out_, size.offset()));
      } else if (size.is(ir::AtomKind::kSymbol)) {
        const auto symbol = static_cast<int32_t>(integers_.at(size));
        shape.push_back(format::CreateSize(out_, 0, symbol, out_.CreateString(size.atom()->name)));
      } else {
        shape.push_back(format::CreateSize(out_, 0, -1, out_.CreateString(size.str())));
      }
    }
    const auto text = out_.CreateString(name);
    return format::CreateParameter(out_, text, element_type(type.tensor().dtype),
                                   out_.CreateVector(shape));
  }

  const ir::Function& function_;
  ir::SizeFacts facts_;
  ProgramWriter& program_;
  flatbuffers::FlatBufferBuilder& out_;

  std::vector<std::string> symbols_;
  std::map<Dim, int64_t> integers_;
  std::unordered_map<Expr, int64_t> objects_;
  std::vector<int64_t> code_;
  std::vector<Offset<format::CheckSite>> checks_;
  std::vector<Offset<format::LaunchSite>> launches_;
};

}  // namespace

void emit_function(const ir::Function& function, ProgramWriter& program) {
  program.add_function(FunctionEmitter(function, program).emit());
}

}  // namespace ferrule::codegen
