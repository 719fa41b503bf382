// Ops whose results' sizes or order depend on data. The VM runs them itself.
#include "ir/ops/ops.h"

namespace ferrule::ir::ops {

const OpDef kReadSizes{.name = "read_sizes", .arity = 1, .dialect = Dialect::kBuiltin};
const OpDef kAppend{.name = "append", .arity = 2, .dialect = Dialect::kBuiltin};

std::vector<const OpDef*> builtin_ops() { return {&kReadSizes, &kAppend}; }

}  // namespace ferrule::ir::ops
