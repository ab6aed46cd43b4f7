#include "torch/ops/out_tensors.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>

#include <array>
#include <string_view>

namespace systolic {
namespace {

// These ops read other elements than the one that they write, so their out= may not be an input, even a whole one.
constexpr std::array<std::string_view, 4> kMoves = {"aten::cat", "aten::gather", "aten::index_select", "aten::take"};
// The out= tensor of these ops must have the type of their first input.
constexpr std::array<std::string_view, 4> kUncast = {"aten::aminmax", "aten::gather", "aten::index_select",
                                                     "aten::take"};

bool is_among(const c10::FunctionSchema &schema, const auto &names) {
  return std::ranges::find(names, schema.name()) != names.end();
}

void for_each_alias(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, const at::Tensor &target,
                    const auto &visit) {
  for (size_t i = 0; i < values.size() && !schema.arguments()[i].is_out(); i++) {
    for (const c10::IValue &item : values[i].isList() ? values[i].toListRef() : c10::ArrayRef(values[i])) {
      if (item.isTensor() && item.toTensor().has_storage() && item.toTensor().is_alias_of(target))
        visit(item.toTensor());
    }
  }
}

} // namespace

void check_target(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, size_t place) {
  if (!values[place].isTensor() || !values[place].toTensor().has_storage()) return;
  const at::Tensor &target = values[place].toTensor();
  const bool is_out = schema.arguments()[place].is_out();
  for_each_alias(schema, values, target, [&](const at::Tensor &input) {
    if (is_out && is_among(schema, kMoves)) at::assert_no_overlap(target, input);
    at::assert_no_partial_overlap(target, input);
  });
  if (!is_out) return;
  at::assert_no_internal_overlap(target);
  if (!is_among(schema, kUncast)) return;
  TORCH_CHECK(target.dtype() == values[0].toTensor().dtype(), schema.name(), ": Expected out tensor to have dtype ",
              values[0].toTensor().dtype(), ", but got ", target.dtype(), " instead");
}

void resize_target(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, const at::Tensor &target,
                   c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  if (target.sizes() == sizes) return;
  for_each_alias(schema, values, target, [&](const at::Tensor &input) {
    TORCH_CHECK(!input.is_same(target), "output with shape ", target.sizes(), " doesn't match the broadcast shape ",
                sizes);
  });
  at::native::resize_output(target, sizes);
  target.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

} // namespace systolic
