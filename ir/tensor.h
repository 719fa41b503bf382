#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "ir/scalar.h"
#include "ir/type.h"

namespace ferrule::ir {

/// Immutable numbers on the host, in row-major order. Copies share them.
class Tensor {
 public:
  /// Shares `data`, whose deleter may release memory that someone else allocated.
  Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<const std::byte> data);
  Tensor(DType dtype, std::vector<int64_t> shape, std::span<const Scalar> elements);
  explicit Tensor(const Scalar& value) : Tensor(value.dtype(), {}, std::span(&value, 1)) {}

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  std::span<const std::byte> bytes() const;
  Scalar at(int64_t position) const;

  TensorType type() const;

 private:
  DType dtype_;
  std::vector<int64_t> shape_;
  int64_t size_ = 1;
  std::shared_ptr<const std::byte> data_;
};

/// The sizes of a shape that has no symbols in it.
std::vector<int64_t> static_shape(const Shape& shape);

}  // namespace ferrule::ir
