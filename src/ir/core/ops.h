// The op table: every StableHLO op that we know, declared once.
#pragma once

typedef enum sy_trait {
  SY_POINTWISE = 1 << 0, // all operands and the result have the same sizes (a bitcast that changes width aside)
  SY_COMMUTES = 1 << 1,
  SY_MOVES = 1 << 2, // rearranges elements without computing
  SY_CONTRACTS = 1 << 3,
  SY_COLLECTIVE = 1 << 4, // its result depends on the device
} sy_trait;

// id, name after "stablehlo.", operands (-1: any number), traits, shape rule
#define SY_OPS(X)                                                               \
  X(PARAMETER, NULL, 0, 0, given)                                               \
  X(RESULT, NULL, 1, 0, given)                                                  \
  X(CONSTANT, "constant", 0, 0, given)                                          \
  X(IOTA, "iota", 0, 0, iota)                                                   \
  X(ABS, "abs", 1, SY_POINTWISE, signed_number)                                 \
  X(NEGATE, "negate", 1, SY_POINTWISE, number)                                  \
  X(SIGN, "sign", 1, SY_POINTWISE, signed_number)                               \
  X(NOT, "not", 1, SY_POINTWISE, bits)                                          \
  X(FLOOR, "floor", 1, SY_POINTWISE, floating)                                  \
  X(CEIL, "ceil", 1, SY_POINTWISE, floating)                                    \
  X(ROUND_EVEN, "round_nearest_even", 1, SY_POINTWISE, floating)                \
  X(SQRT, "sqrt", 1, SY_POINTWISE, floating)                                    \
  X(RSQRT, "rsqrt", 1, SY_POINTWISE, floating)                                  \
  X(EXP, "exponential", 1, SY_POINTWISE, floating)                              \
  X(EXPM1, "exponential_minus_one", 1, SY_POINTWISE, floating)                  \
  X(LOG, "log", 1, SY_POINTWISE, floating)                                      \
  X(LOG1P, "log_plus_one", 1, SY_POINTWISE, floating)                           \
  X(LOGISTIC, "logistic", 1, SY_POINTWISE, floating)                            \
  X(TANH, "tanh", 1, SY_POINTWISE, floating)                                    \
  X(SIN, "sine", 1, SY_POINTWISE, floating)                                     \
  X(COS, "cosine", 1, SY_POINTWISE, floating)                                   \
  X(TAN, "tan", 1, SY_POINTWISE, floating)                                      \
  X(ADD, "add", 2, SY_POINTWISE | SY_COMMUTES, same)                            \
  X(SUBTRACT, "subtract", 2, SY_POINTWISE, number)                              \
  X(MULTIPLY, "multiply", 2, SY_POINTWISE | SY_COMMUTES, same)                  \
  X(DIVIDE, "divide", 2, SY_POINTWISE, number)                                  \
  X(REMAINDER, "remainder", 2, SY_POINTWISE, number)                            \
  X(POWER, "power", 2, SY_POINTWISE, number)                                    \
  X(ATAN2, "atan2", 2, SY_POINTWISE, floating)                                  \
  X(MAXIMUM, "maximum", 2, SY_POINTWISE | SY_COMMUTES, same)                    \
  X(MINIMUM, "minimum", 2, SY_POINTWISE | SY_COMMUTES, same)                    \
  X(AND, "and", 2, SY_POINTWISE | SY_COMMUTES, bits)                            \
  X(OR, "or", 2, SY_POINTWISE | SY_COMMUTES, bits)                              \
  X(XOR, "xor", 2, SY_POINTWISE | SY_COMMUTES, bits)                            \
  X(SHIFT_LEFT, "shift_left", 2, SY_POINTWISE, integer)                         \
  X(SHIFT_RIGHT_ARITHMETIC, "shift_right_arithmetic", 2, SY_POINTWISE, integer) \
  X(SHIFT_RIGHT_LOGICAL, "shift_right_logical", 2, SY_POINTWISE, integer)       \
  X(COMPARE, "compare", 2, SY_POINTWISE, compare)                               \
  X(SELECT, "select", 3, SY_POINTWISE, select)                                  \
  X(CONVERT, "convert", 1, SY_POINTWISE, convert)                               \
  X(BITCAST, "bitcast_convert", 1, SY_POINTWISE, bitcast)                       \
  X(REDUCE_PRECISION, "reduce_precision", 1, SY_POINTWISE, reduce_precision)    \
  X(REAL, "real", 1, SY_MOVES, part)                                            \
  X(IMAG, "imag", 1, SY_MOVES, part)                                            \
  X(COMPLEX, "complex", 2, SY_MOVES, pair)                                      \
  X(BROADCAST, "broadcast_in_dim", 1, SY_MOVES, broadcast)                      \
  X(RESHAPE, "reshape", 1, SY_MOVES, reshape)                                   \
  X(TRANSPOSE, "transpose", 1, SY_MOVES, transpose)                             \
  X(SLICE, "slice", 1, SY_MOVES, slice)                                         \
  X(REVERSE, "reverse", 1, SY_MOVES, reverse)                                   \
  X(PAD, "pad", 2, SY_MOVES, pad)                                               \
  X(CONCATENATE, "concatenate", -1, SY_MOVES, concatenate)                      \
  X(DYNAMIC_SLICE, "dynamic_slice", -1, SY_MOVES, dynamic_slice)                \
  X(DYNAMIC_UPDATE_SLICE, "dynamic_update_slice", -1, SY_MOVES, dynamic_update) \
  X(GATHER, "gather", 2, SY_MOVES, gather)                                      \
  X(SCATTER, "scatter", -1, 0, scatter)                                         \
  X(REDUCE, "reduce", -1, 0, reduce)                                            \
  X(REDUCE_WINDOW, "reduce_window", -1, 0, reduce_window)                       \
  X(SORT, "sort", -1, 0, sort)                                                  \
  X(DOT, "dot_general", 2, SY_CONTRACTS, dot)                                   \
  X(CONVOLUTION, "convolution", 2, SY_CONTRACTS, convolution)                   \
  X(FFT, "fft", 1, 0, fft)                                                      \
  X(CHOLESKY, "cholesky", 1, 0, cholesky)                                       \
  X(TRIANGULAR_SOLVE, "triangular_solve", 2, 0, triangular_solve)               \
  X(REPLICA_ID, "replica_id", 0, SY_COLLECTIVE, replica_id)                     \
  X(PARTITION_ID, "partition_id", 0, SY_COLLECTIVE, replica_id)                 \
  X(ALL_REDUCE, "all_reduce", 1, SY_COLLECTIVE, collective)                     \
  X(REDUCE_SCATTER, "reduce_scatter", 1, SY_COLLECTIVE, collective)             \
  X(ALL_GATHER, "all_gather", 1, SY_COLLECTIVE, collective)                     \
  X(ALL_TO_ALL, "all_to_all", 1, SY_COLLECTIVE, collective)                     \
  X(COLLECTIVE_PERMUTE, "collective_permute", 1, SY_COLLECTIVE, permute)        \
  X(COLLECTIVE_BROADCAST, "collective_broadcast", 1, SY_COLLECTIVE, collective) \
  X(SHARDING, "sdy.sharding_constraint", 1, 0, sharding)                        \
  X(MANUAL, "sdy.manual_computation", -1, 0, manual)                            \
  X(OPTIMIZATION_BARRIER, "optimization_barrier", -1, 0, barrier)               \
  X(CUSTOM_CALL, "custom_call", -1, 0, custom_call)                             \
  X(WHILE, "while", -1, 0, while)                                               \
  X(CASE, "case", -1, 0, case)                                                  \
  X(COMPOSITE, "composite", -1, 0, composite)

typedef enum sy_op {
#define SY_OP_ID(id, ...) SY_OP_##id,
  SY_OPS(SY_OP_ID)
#undef SY_OP_ID
      SY_OP_COUNT
} sy_op;

typedef struct sy_op_info {
  const char *name; // NULL for the two that exist only in memory
  int arity;
  unsigned traits;
} sy_op_info;

extern const sy_op_info sy_ops[SY_OP_COUNT];

// Every attribute is a list of integers; a number, flag or enum is a list of one. These are the places in
// sy_node.attrs. A node that was built always has all of its op's attributes, defaults included.
enum { SY_INDEX };                               // PARAMETER, RESULT: which one
enum { SY_DIM, SY_SORT_STABLE };                 // IOTA, CONCATENATE, SORT
enum { SY_DIMS };                                // BROADCAST, TRANSPOSE, REVERSE, REDUCE
enum { SY_COMPARE_DIRECTION, SY_COMPARE_TOTAL }; // an sy_direction; 1 for TOTALORDER
enum { SY_EXPONENT_BITS, SY_MANTISSA_BITS };     // REDUCE_PRECISION
enum { SY_SLICE_START, SY_SLICE_LIMIT, SY_SLICE_STRIDES };
enum { SY_PAD_LOW, SY_PAD_HIGH, SY_PAD_INTERIOR };
enum { SY_SLICE_SIZES }; // DYNAMIC_SLICE
enum {
  SY_GATHER_OFFSET_DIMS,
  SY_GATHER_COLLAPSED_DIMS,
  SY_GATHER_OPERAND_BATCHING,
  SY_GATHER_INDICES_BATCHING,
  SY_GATHER_INDEX_MAP,
  SY_GATHER_INDEX_VECTOR_DIM,
  SY_GATHER_SLICE_SIZES,
};
enum {
  SY_SCATTER_WINDOW_DIMS,
  SY_SCATTER_INSERTED_DIMS,
  SY_SCATTER_OPERAND_BATCHING,
  SY_SCATTER_INDICES_BATCHING,
  SY_SCATTER_INDEX_MAP,
  SY_SCATTER_INDEX_VECTOR_DIM,
};
// REDUCE_WINDOW and CONVOLUTION share the first four. Padding is low, high for each dimension in turn.
enum { SY_WINDOW_STRIDES, SY_WINDOW_PADDING, SY_WINDOW_BASE_DILATIONS, SY_WINDOW_DILATIONS, SY_WINDOW_SIZES };
enum {
  SY_CONV_INPUT_DIMS = SY_WINDOW_SIZES, // batch, feature, spatial...
  SY_CONV_KERNEL_DIMS,                  // output feature, input feature, spatial...
  SY_CONV_OUTPUT_DIMS,                  // batch, feature, spatial...
  SY_CONV_FEATURE_GROUPS,
  SY_CONV_BATCH_GROUPS,
  SY_CONV_PRECISION, // an sy_precision: the higher of the two operands'
};
enum { SY_DOT_LHS_BATCH, SY_DOT_RHS_BATCH, SY_DOT_LHS_CONTRACT, SY_DOT_RHS_CONTRACT, SY_DOT_PRECISION };
enum { SY_FFT_TYPE, SY_FFT_LENGTH };
// CHOLESKY has only the first.
enum { SY_TRIANGLE_LOWER, SY_SOLVE_LEFT, SY_SOLVE_UNIT_DIAGONAL, SY_SOLVE_TRANSPOSE };
enum { SY_REPLICAS, SY_SPLIT_DIM, SY_JOIN_DIM, SY_SPLIT_COUNT, SY_CHANNEL, SY_GLOBAL_IDS };     // see collective.h
enum { SY_CUTS, SY_CLOSED_DIMS };                                                               // see manual.h
enum { SY_CALL_API_VERSION, SY_CALL_OPERAND_LAYOUTS, SY_CALL_RESULT_LAYOUTS, SY_CALL_ALIASES }; // see custom_call.h
enum { SY_MAX_ATTRS = SY_CONV_PRECISION + 1 };

typedef enum sy_direction { SY_EQ, SY_NE, SY_LT, SY_LE, SY_GT, SY_GE } sy_direction;
typedef enum sy_fft_type { SY_FFT, SY_IFFT, SY_RFFT, SY_IRFFT } sy_fft_type;
typedef enum sy_transposition { SY_NO_TRANSPOSE, SY_TRANSPOSE, SY_ADJOINT } sy_transposition;
typedef enum sy_precision { SY_PRECISION_DEFAULT, SY_PRECISION_HIGH, SY_PRECISION_HIGHEST } sy_precision;
