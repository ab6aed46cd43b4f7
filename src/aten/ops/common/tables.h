// Each file of lowerings ends in a table that is named after the file. An empty row closes it.
#pragma once

#include "aten/program/op.h"

#define SY_OP_TABLES(X)         \
  X(sy_activation_backward_ops) \
  X(sy_activation_ops)          \
  X(sy_advanced_indexing_ops)   \
  X(sy_arithmetic_ops)          \
  X(sy_attention_ops)           \
  X(sy_batch_norm_ops)          \
  X(sy_bessel_ops)              \
  X(sy_convolution_ops)         \
  X(sy_distance_backward_ops)   \
  X(sy_distance_ops)            \
  X(sy_distribution_ops)        \
  X(sy_elementary_ops)          \
  X(sy_embedding_ops)           \
  X(sy_erf_ops)                 \
  X(sy_fill_ops)                \
  X(sy_fourier_ops)             \
  X(sy_fractional_pool_ops)     \
  X(sy_gamma_ops)               \
  X(sy_gather_scatter_ops)      \
  X(sy_gguf_linear_ops)         \
  X(sy_grid_sample_ops)         \
  X(sy_grouped_matmul_ops)      \
  X(sy_int4_matmul_ops)         \
  X(sy_int8_linear_ops)         \
  X(sy_logic_ops)               \
  X(sy_loss_ops)                \
  X(sy_lu_ops)                  \
  X(sy_matmul_ops)              \
  X(sy_norm_ops)                \
  X(sy_optimizer_ops)           \
  X(sy_order_ops)               \
  X(sy_polynomials_ops)         \
  X(sy_pool_ops)                \
  X(sy_qr_ops)                  \
  X(sy_quantized_matmul_ops)    \
  X(sy_random_ops)              \
  X(sy_recurrent_ops)           \
  X(sy_reduction_ops)           \
  X(sy_representation_ops)      \
  X(sy_resample_ops)            \
  X(sy_shape_backward_ops)      \
  X(sy_shape_ops)               \
  X(sy_statistics_ops)          \
  X(sy_triangular_ops)          \
  X(sy_unique_ops)

#define SY_DECLARE_TABLE(name) extern const sy_aten_op name[];
SY_OP_TABLES(SY_DECLARE_TABLE)
#undef SY_DECLARE_TABLE
