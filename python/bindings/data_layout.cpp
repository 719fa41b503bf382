#include "data_layout.h"

#include "errors.h"

namespace ferrule::python {

DataLayout::DataLayout(const vm::format::DataType& type, uint32_t self) : type(&type) {
  bool has_wide_variant = false;
  for (const vm::format::Variant* variant : *type.variants()) {
    variant_names.push_back(to_str(variant->name()->string_view()));
    has_wide_variant |= variant->fields()->size() > 1;
  }
  if (type.is_union() && !has_wide_variant) form = Form::kUnion;
  if (variant_count() != 2) return;

  cell_tag = fields(0).size() == 0 ? 1 : 0;
  if (fields(empty_tag()).size() != 0 || fields(cell_tag).size() != 2) return;
  const auto is_self = [&](int position) {
    const vm::format::Parameter& field = *fields(cell_tag).Get(position);
    return field.kind() == vm::format::ValueKind::Data && field.data() == self;
  };
  if (is_self(0) == is_self(1)) return;
  form = Form::kList;
  rest_field = is_self(0) ? 0 : 1;
}

DataLayouts::DataLayouts(const vm::format::Program& program) : program(program) {
  for (const vm::format::DataType* type : vm::items(program.data_types())) {
    layouts.emplace_back(*type, layouts.size());
  }
}

}  // namespace ferrule::python
