#include "ir/tensor.h"

#include "ir/error.h"
#include "ir/symbolic_values.h"

namespace ferrule::ir {

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<const std::byte> data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(product(Shape(shape_.begin(), shape_.end())).offset()),
      data_(std::move(data)) {}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::span<const Scalar> elements)
    : Tensor(dtype, std::move(shape), nullptr) {
  if (std::ssize(elements) != size_) {
    throw ProgramError("{}[{}] has {} elements, but {} are given", dtype, fmt::join(shape_, ", "),
                       size_, elements.size());
  }
  const int64_t width = byte_width(dtype);
  auto bytes = std::make_shared<std::vector<std::byte>>(size_ * width);
  for (int64_t i = 0; i < size_; ++i) elements[i].store(bytes->data() + i * width);
  data_ = {bytes, bytes->data()};
}

std::span<const std::byte> Tensor::bytes() const {
  return {data_.get(), static_cast<size_t>(size_ * byte_width(dtype_))};
}

Scalar Tensor::at(int64_t position) const {
  if (position < 0 || position >= size_) {
    throw InternalError("element {} of a tensor of {} was read", position, size_);
  }
  return Scalar::load(dtype_, data_.get() + position * byte_width(dtype_));
}

TensorType Tensor::type() const {
  TensorType type{dtype_, Shape(shape_.begin(), shape_.end())};
  if (may_carry_values(type)) {
    type.values.emplace();
    for (int64_t i = 0; i < size_; ++i) type.values->emplace_back(at(i).as<int64_t>());
  }
  return type;
}

std::vector<int64_t> static_shape(const Shape& shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) {
    if (!dim.constant()) throw ProgramError("expected a constant size, got {}", dim);
    sizes.push_back(dim.offset());
  }
  return sizes;
}

}  // namespace ferrule::ir
