// The arguments on PyTorch's stack as the C core's structs.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include "torch/core/session.h"

namespace systolic {

// What a schema says of one argument, worked out once.
struct Parameter {
  enum class Kind : uint8_t {
    Tensor,
    TensorList,
    Indices,
    Scalar,
    Float,
    Int,
    Ints,
    String,
    Dtype,
    Format,
    Device,
    Generator
  };

  explicit Parameter(const c10::Argument &argument);

  Kind kind;
  bool written;
};

// It borrows from the values that it is given.
class Arguments {
 public:
  Arguments(c10::ArrayRef<Parameter> parameters, c10::ArrayRef<c10::IValue> values);

  c10::SmallVector<sy_arg, 12> args; // one for each value, then the items of lists
  std::optional<at::Generator> generator;
  bool foreign = false;           // a tensor or device is not ours, and cannot stand for a number
  bool from_cpu = false;          // a tensor is on the CPU
  const char *obstacle = nullptr; // why the C core cannot take them, if it cannot

 private:
  void convert(size_t place, const Parameter &parameter, const c10::IValue &value);
  void convert_tensor(sy_arg &arg, const at::Tensor &tensor);
  void convert_tensors(size_t place, c10::ArrayRef<c10::IValue> items, bool indices);
  void convert_number(sy_arg &arg, const at::Scalar &number);

  c10::SmallVector<int64_t, 24> ints_;
  std::vector<at::Tensor> uploaded_;
};

} // namespace systolic
