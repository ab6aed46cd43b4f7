#include "ir/core/attrs.h"

static const sy_enum_info direction_enum = {"comparison_direction", {"EQ", "NE", "LT", "LE", "GT", "GE"}};
static const sy_enum_info fft_type_enum = {"fft_type", {"FFT", "IFFT", "RFFT", "IRFFT"}};
static const sy_enum_info transposition_enum = {"transpose", {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"}};
const sy_enum_info sy_compare_type_enum = {"comparison_type", {"NOTYPE", "TOTALORDER", "FLOAT", "SIGNED", "UNSIGNED"}};
const sy_enum_info sy_precision_enum = {"precision", {"DEFAULT", "HIGH", "HIGHEST"}};
const sy_conv_part sy_conv_parts[3] = {
    {"bf", "x", {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"}},
    {"oi", "->", {"kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"}},
    {"bf", ">", {"output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"}},
};

// clang-format off
#define ATTRS(...) (const sy_attr_info[]){__VA_ARGS__, {0}}
#define ATTR(text, spelling, where) {.name = (text), .form = SY_FORM_##spelling, .place = (where)}
#define ATTR_OR(text, spelling, where, value) \
  {.name = (text), .form = SY_FORM_##spelling, .place = (where), .absent = (value)}
#define ENUM(text, info, where) {.name = (text), .form = SY_FORM_ENUM, .place = (where), .choices = &(info)}
#define OTHER(text, spelling) {.name = (text), .form = SY_FORM_##spelling}
#define CHANNEL ATTR("channel_handle", CHANNEL, SY_CHANNEL)
#define GLOBAL_IDS ATTR("use_global_device_ids", UNIT, SY_GLOBAL_IDS)
#define STRUCT(text, kind, ...) \
  {.name = (text), .form = SY_FORM_STRUCT, .struct_name = (kind), .fields = ATTRS(__VA_ARGS__)}

static const sy_attr_info *const attrs[SY_OP_COUNT] = {
    [SY_OP_PARAMETER] = ATTRS(ATTR("index", I64, SY_INDEX)),
    [SY_OP_RESULT] = ATTRS(ATTR("index", I64, SY_INDEX)),
    [SY_OP_CONSTANT] = ATTRS(OTHER("value", VALUE)),
    [SY_OP_IOTA] = ATTRS(ATTR("iota_dimension", I64, SY_DIM)),
    [SY_OP_COMPARE] = ATTRS(
        ENUM("comparison_direction", direction_enum, SY_COMPARE_DIRECTION),
        ATTR("compare_type", COMPARE_TYPE, SY_COMPARE_TOTAL)),
    [SY_OP_REDUCE_PRECISION] = ATTRS(
        ATTR("exponent_bits", I32, SY_EXPONENT_BITS),
        ATTR("mantissa_bits", I32, SY_MANTISSA_BITS)),
    [SY_OP_BROADCAST] = ATTRS(ATTR("broadcast_dimensions", ARRAY, SY_DIMS)),
    [SY_OP_TRANSPOSE] = ATTRS(ATTR("permutation", ARRAY, SY_DIMS)),
    [SY_OP_SLICE] = ATTRS(
        ATTR("start_indices", ARRAY, SY_SLICE_START),
        ATTR("limit_indices", ARRAY, SY_SLICE_LIMIT),
        ATTR("strides", ARRAY, SY_SLICE_STRIDES)),
    [SY_OP_REVERSE] = ATTRS(ATTR("dimensions", ARRAY, SY_DIMS)),
    [SY_OP_PAD] = ATTRS(
        ATTR("edge_padding_low", ARRAY, SY_PAD_LOW),
        ATTR("edge_padding_high", ARRAY, SY_PAD_HIGH),
        ATTR("interior_padding", ARRAY, SY_PAD_INTERIOR)),
    [SY_OP_CONCATENATE] = ATTRS(ATTR("dimension", I64, SY_DIM)),
    [SY_OP_DYNAMIC_SLICE] = ATTRS(ATTR("slice_sizes", ARRAY, SY_SLICE_SIZES)),
    [SY_OP_GATHER] = ATTRS(
        STRUCT("dimension_numbers", "gather",
            ATTR("offset_dims", LIST, SY_GATHER_OFFSET_DIMS),
            ATTR("collapsed_slice_dims", LIST, SY_GATHER_COLLAPSED_DIMS),
            ATTR("operand_batching_dims", LIST, SY_GATHER_OPERAND_BATCHING),
            ATTR("start_indices_batching_dims", LIST, SY_GATHER_INDICES_BATCHING),
            ATTR("start_index_map", LIST, SY_GATHER_INDEX_MAP),
            ATTR("index_vector_dim", NUMBER, SY_GATHER_INDEX_VECTOR_DIM)),
        ATTR("slice_sizes", ARRAY, SY_GATHER_SLICE_SIZES),
        OTHER("indices_are_sorted", HINT)),
    [SY_OP_SCATTER] = ATTRS(
        STRUCT("scatter_dimension_numbers", "scatter",
            ATTR("update_window_dims", LIST, SY_SCATTER_WINDOW_DIMS),
            ATTR("inserted_window_dims", LIST, SY_SCATTER_INSERTED_DIMS),
            ATTR("input_batching_dims", LIST, SY_SCATTER_OPERAND_BATCHING),
            ATTR("scatter_indices_batching_dims", LIST, SY_SCATTER_INDICES_BATCHING),
            ATTR("scatter_dims_to_operand_dims", LIST, SY_SCATTER_INDEX_MAP),
            ATTR("index_vector_dim", NUMBER, SY_SCATTER_INDEX_VECTOR_DIM)),
        OTHER("indices_are_sorted", HINT),
        OTHER("unique_indices", HINT)),
    [SY_OP_REDUCE] = ATTRS(ATTR("dimensions", ARRAY, SY_DIMS)),
    [SY_OP_REDUCE_WINDOW] = ATTRS(
        ATTR("window_dimensions", ARRAY, SY_WINDOW_SIZES),
        ATTR("window_strides", ARRAY, SY_WINDOW_STRIDES),
        ATTR("base_dilations", ARRAY, SY_WINDOW_BASE_DILATIONS),
        ATTR("window_dilations", ARRAY, SY_WINDOW_DILATIONS),
        ATTR("padding", PAIRS, SY_WINDOW_PADDING)),
    [SY_OP_SORT] = ATTRS(
        ATTR_OR("dimension", I64, SY_DIM, -1),
        ATTR("is_stable", BOOL, SY_SORT_STABLE)),
    [SY_OP_DOT] = ATTRS(
        STRUCT("dot_dimension_numbers", "dot",
            ATTR("lhs_batching_dimensions", LIST, SY_DOT_LHS_BATCH),
            ATTR("rhs_batching_dimensions", LIST, SY_DOT_RHS_BATCH),
            ATTR("lhs_contracting_dimensions", LIST, SY_DOT_LHS_CONTRACT),
            ATTR("rhs_contracting_dimensions", LIST, SY_DOT_RHS_CONTRACT)),
        ATTR("precision_config", PRECISION, SY_DOT_PRECISION)),
    [SY_OP_CONVOLUTION] = ATTRS(
        ATTR("dimension_numbers", CONV, SY_CONV_INPUT_DIMS),
        ATTR("window_strides", ARRAY, SY_WINDOW_STRIDES),
        ATTR("padding", PAIRS, SY_WINDOW_PADDING),
        ATTR("lhs_dilation", ARRAY, SY_WINDOW_BASE_DILATIONS),
        ATTR("rhs_dilation", ARRAY, SY_WINDOW_DILATIONS),
        ATTR_OR("feature_group_count", I64, SY_CONV_FEATURE_GROUPS, 1),
        ATTR_OR("batch_group_count", I64, SY_CONV_BATCH_GROUPS, 1),
        ATTR("precision_config", PRECISION, SY_CONV_PRECISION),
        OTHER("window_reversal", HINT)),
    [SY_OP_FFT] = ATTRS(
        ENUM("fft_type", fft_type_enum, SY_FFT_TYPE),
        ATTR("fft_length", ARRAY, SY_FFT_LENGTH)),
    [SY_OP_CHOLESKY] = ATTRS(ATTR("lower", BOOL, SY_TRIANGLE_LOWER)),
    [SY_OP_TRIANGULAR_SOLVE] = ATTRS(
        ATTR("left_side", BOOL, SY_SOLVE_LEFT),
        ATTR("lower", BOOL, SY_TRIANGLE_LOWER),
        ATTR("unit_diagonal", BOOL, SY_SOLVE_UNIT_DIAGONAL),
        ENUM("transpose_a", transposition_enum, SY_SOLVE_TRANSPOSE)),
    [SY_OP_ALL_REDUCE] = ATTRS(ATTR("replica_groups", MATRIX, SY_REPLICAS), CHANNEL, GLOBAL_IDS),
    [SY_OP_REDUCE_SCATTER] = ATTRS(
        ATTR("replica_groups", MATRIX, SY_REPLICAS),
        ATTR("scatter_dimension", I64, SY_SPLIT_DIM),
        CHANNEL, GLOBAL_IDS),
    [SY_OP_ALL_GATHER] = ATTRS(
        ATTR("replica_groups", MATRIX, SY_REPLICAS),
        ATTR("all_gather_dim", I64, SY_JOIN_DIM),
        CHANNEL, GLOBAL_IDS),
    [SY_OP_ALL_TO_ALL] = ATTRS(
        ATTR("replica_groups", MATRIX, SY_REPLICAS),
        ATTR("split_dimension", I64, SY_SPLIT_DIM),
        ATTR("concat_dimension", I64, SY_JOIN_DIM),
        ATTR("split_count", I64, SY_SPLIT_COUNT),
        CHANNEL),
    [SY_OP_COLLECTIVE_PERMUTE] = ATTRS(ATTR("source_target_pairs", MATRIX, SY_REPLICAS), CHANNEL),
    [SY_OP_COLLECTIVE_BROADCAST] = ATTRS(ATTR("replica_groups", MATRIX, SY_REPLICAS), CHANNEL),
    [SY_OP_SHARDING] = ATTRS(ATTR("cuts", MATRIX, SY_CUTS), ATTR("closed_dims", I32, SY_CLOSED_DIMS)),
    [SY_OP_MANUAL] = ATTRS(ATTR("cuts", MATRIX, SY_CUTS)),
    [SY_OP_CUSTOM_CALL] = ATTRS(
        OTHER("call_target_name", NAME),
        ATTR_OR("api_version", I32, SY_CALL_API_VERSION, 1),
        ATTR("operand_layouts", LAYOUTS, SY_CALL_OPERAND_LAYOUTS),
        ATTR("result_layouts", LAYOUTS, SY_CALL_RESULT_LAYOUTS),
        ATTR("output_operand_aliases", ALIASES, SY_CALL_ALIASES),
        OTHER("backend_config", BYTES)),
    [SY_OP_COMPOSITE] = ATTRS(
        OTHER("name", NAME),
        OTHER("composite_attributes", SETTINGS),
        OTHER("decomposition", DECOMPOSITION),
        OTHER("version", HINT)),
};
// clang-format on

const sy_attr_info *sy_op_attrs(sy_op op) {
  static const sy_attr_info none = {0};
  return attrs[op] ? attrs[op] : &none;
}

bool sy_op_has_region(sy_op op) {
  return op == SY_OP_SCATTER || op == SY_OP_REDUCE || op == SY_OP_REDUCE_WINDOW || op == SY_OP_SORT ||
         op == SY_OP_ALL_REDUCE || op == SY_OP_REDUCE_SCATTER || op == SY_OP_MANUAL;
}
