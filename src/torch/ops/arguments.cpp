#include "torch/ops/arguments.h"

#include <ATen/ops/_local_scalar_dense_native.h>

#include "torch/core/tensor.h"

namespace systolic {
namespace {

using Kind = Parameter::Kind;

Kind kind_of(c10::TypePtr type) {
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (const auto list = type->cast<c10::ListType>()) {
    const c10::TypeKind item = list->getElementType()->kind();
    if (item == c10::TypeKind::OptionalType) return Kind::Indices;
    return item == c10::TypeKind::TensorType ? Kind::TensorList : Kind::Ints;
  }
  switch (type->kind()) {
  case c10::TypeKind::TensorType: return Kind::Tensor;
  case c10::TypeKind::NumberType: return Kind::Scalar;
  case c10::TypeKind::FloatType: return Kind::Float;
  case c10::TypeKind::StringType: return Kind::String;
  case c10::TypeKind::ScalarTypeType: return Kind::Dtype;
  case c10::TypeKind::MemoryFormatType: return Kind::Format;
  case c10::TypeKind::DeviceObjType: return Kind::Device;
  case c10::TypeKind::GeneratorType: return Kind::Generator;
  default: return Kind::Int;
  }
}

int64_t to_int(const c10::IValue &value) { return value.isBool() ? value.toBool() : value.toInt(); }

sy_format to_format(c10::MemoryFormat format) {
  if (format == c10::MemoryFormat::Preserve) return SY_PRESERVE_FORMAT;
  return format == c10::MemoryFormat::Contiguous ? SY_CONTIGUOUS : SY_CHANNELS_LAST;
}

void set_int(sy_arg &arg, int64_t value) {
  arg.kind = SY_ARG_INT;
  arg.integer = value;
}

} // namespace

Parameter::Parameter(const c10::Argument &argument)
    : kind(kind_of(argument.real_type())), written(argument.alias_info() && argument.alias_info()->isWrite()) {}

Arguments::Arguments(c10::ArrayRef<Parameter> parameters, c10::ArrayRef<c10::IValue> values) : args(values.size()) {
  size_t ints = 0; // counted first, because the lists point into one array
  for (size_t i = 0; i < values.size(); i++) {
    if (parameters[i].kind == Kind::Ints && !values[i].isNone()) ints += values[i].toListRef().size();
  }
  ints_.reserve(ints);
  for (size_t i = 0; i < values.size(); i++) {
    if (!values[i].isNone()) convert(i, parameters[i], values[i]);
  }
}

void Arguments::convert(size_t place, const Parameter &parameter, const c10::IValue &value) {
  sy_arg &arg = args[place];
  arg.written = parameter.written;
  switch (parameter.kind) {
  case Kind::Tensor: convert_tensor(arg, value.toTensor()); break;
  case Kind::TensorList:
  case Kind::Indices: convert_tensors(place, value.toListRef(), parameter.kind == Kind::Indices); break;
  case Kind::Scalar:
  case Kind::Float:
    convert_number(arg, value.toScalar());
    arg.fixed = parameter.kind == Kind::Float;
    break;
  case Kind::Int: set_int(arg, to_int(value)); break;
  case Kind::Dtype: set_int(arg, to_dtype(value.toScalarType())); break;
  case Kind::Format: set_int(arg, to_format(value.toMemoryFormat())); break;
  case Kind::Ints:
    arg.kind = SY_ARG_INTS;
    arg.count = static_cast<int64_t>(value.toListRef().size());
    arg.ints = ints_.end();
    for (const c10::IValue &item : value.toListRef()) ints_.push_back(to_int(item));
    break;
  case Kind::String:
    arg.kind = SY_ARG_STRING;
    arg.count = static_cast<int64_t>(value.toStringRef().size());
    arg.text = value.toStringRef().data();
    break;
  case Kind::Device:
    foreign = foreign || value.toDevice().type() != kTpu;
    if (!foreign) check_device(value.toDevice());
    break;
  case Kind::Generator: generator = value.toGenerator(); break;
  }
}

void Arguments::convert_tensor(sy_arg &arg, const at::Tensor &tensor) {
  if (!tensor.defined()) return;
  if (tensor.is_privateuseone()) {
    arg.kind = SY_ARG_TENSOR;
    arg.tensor = describe(tensor);
    arg.conjugated = tensor.is_conj();
    arg.negated = tensor.is_neg();
    return;
  }
  from_cpu = from_cpu || tensor.is_cpu();
  if (!tensor.is_cpu() || tensor.dim() != 0 || arg.written) {
    foreign = true;
    return;
  }
  convert_number(arg,
                 at::native::_local_scalar_dense_cpu(tensor.is_conj() || tensor.is_neg() ? tensor.clone() : tensor));
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
  arg.scalar.dtype = to_dtype(tensor.scalar_type());
  arg.scalar.weak = false;
}

// As on other devices, the indices of advanced indexing may be on the CPU.
void Arguments::convert_tensors(size_t place, c10::ArrayRef<c10::IValue> items, bool indices) {
  args[place].kind = SY_ARG_LIST;
  args[place].count = static_cast<int64_t>(items.size());
  args[place].first_item = static_cast<int>(args.size());
  for (const c10::IValue &item : items) {
    sy_arg &arg = args.emplace_back();
    arg.written = args[place].written;
    if (item.isNone()) continue;
    const at::Tensor &tensor = item.toTensor();
    const bool moves = indices && tensor.defined() && tensor.is_cpu();
    convert_tensor(arg, moves ? uploaded_.emplace_back(tensor.to(our_device())) : tensor);
  }
}

void Arguments::convert_number(sy_arg &arg, const at::Scalar &number) {
  arg.kind = SY_ARG_SCALAR;
  arg.scalar.weak = true;
  if (number.isComplex()) {
    arg.scalar.dtype = SY_C128;
    arg.scalar.real = number.toComplexDouble().real();
    arg.scalar.imaginary = number.toComplexDouble().imag();
  } else if (number.isFloatingPoint()) {
    arg.scalar.dtype = SY_F64;
    arg.scalar.real = number.toDouble();
  } else {
    const bool huge = number.type() == at::kUInt64;
    arg.scalar.dtype = number.isBoolean() ? SY_BOOL : huge ? SY_U64 : SY_I64;
    arg.scalar.integer = huge ? static_cast<int64_t>(number.toUInt64()) : number.toLong();
  }
}

} // namespace systolic
