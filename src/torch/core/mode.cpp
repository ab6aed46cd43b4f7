#include "torch/core/mode.h"

#include <ATen/Context.h>

namespace systolic {

sy_precisions current_precisions() {
  if (chosen_precision) return {*chosen_precision, *chosen_precision};
  const at::Float32Precision level =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  if (level == at::Float32Precision::BF16) return {SY_PRECISION_DEFAULT, SY_PRECISION_DEFAULT};
  return {level == at::Float32Precision::TF32 ? SY_PRECISION_HIGH : SY_PRECISION_HIGHEST, SY_PRECISION_DEFAULT};
}

} // namespace systolic
