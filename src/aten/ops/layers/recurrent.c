// The pointwise halves of LSTM and GRU cells, which PyTorch asks of every accelerator. The workspace that goes from the
// forward op to the backward one has the layout that PyTorch's shape rules expect.
#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"
#include "ir/algorithms/nodes.h"

enum { LSTM_GATES = 4, GRU_GATES = 3, GRU_WORKSPACE = 5 };

// Reads a matrix, adds an optional bias, and splits it into `count` blocks that each have the size of the state.
static void read_blocks(sy_lowering *l, const sy_arg *arg, const sy_arg *bias, const sy_node *state, int count,
                        sy_node **blocks) {
  sy_node *x = sy_convert(sy_read_floats(l, arg), state->type.dtype);
  int64_t width = state->type.dims[1];
  if (state->type.rank != 2 || !sy_ints_equal(sy_dims(x), SY_INTS(state->type.dims[0], count * width))) {
    sy_fail(l, SY_INVALID, "gates of size %s do not fit a state of size %s", sy_show(sy_dims(x)).text,
            sy_show(sy_dims(state)).text);
  }
  if (bias && sy_given(bias)) x = sy_add(x, sy_expand_checked(l, sy_read_as(l, bias, x->type.dtype), sy_dims(x)));
  for (int i = 0; i < count; i++) blocks[i] = sy_slice_along(x, 1, i * width, width);
}

static sy_node *through_logistic(sy_node *gradient, sy_node *y) { return sy_mul(sy_mul(gradient, y), sy_from(1, y)); }

static sy_node *through_tanh(sy_node *gradient, sy_node *y) { return sy_mul(gradient, sy_from(1, sy_square(y))); }

static void yield_bias_gradient(sy_lowering *l, sy_node *to_gates, sy_dtype dtype, const sy_arg *has_bias) {
  sy_yield(l, sy_flag(has_bias) ? sy_convert(sy_reduce_by(SY_OP_ADD, to_gates, SY_INTS(0)), dtype) : NULL);
}

enum { ADMIT, FORGET, CANDIDATE, SHOW };

// The arguments of both cells are the input's gates, the hidden state's gates, the state, and the two biases.
static void lower_lstm(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_node *cell = sy_read_as(l, &a[2], sy_compute_dtype(dtype)), *gates[LSTM_GATES], *hidden[LSTM_GATES];
  read_blocks(l, &a[0], &a[3], cell, LSTM_GATES, gates);
  read_blocks(l, &a[1], &a[4], cell, LSTM_GATES, hidden);
  for (int i = 0; i < LSTM_GATES; i++) {
    gates[i] = sy_unary(i == CANDIDATE ? SY_OP_TANH : SY_OP_LOGISTIC, sy_add(gates[i], hidden[i]));
  }
  cell = sy_add(sy_mul(gates[FORGET], cell), sy_mul(gates[ADMIT], gates[CANDIDATE]));
  sy_yield(l, sy_convert(sy_mul(gates[SHOW], sy_unary(SY_OP_TANH, cell)), dtype));
  sy_yield(l, sy_convert(cell, dtype));
  sy_yield(l, sy_convert(sy_concatenate(LSTM_GATES, gates, 1), dtype));
}

static sy_node *gradient_or_zeros(sy_lowering *l, const sy_arg *arg, const sy_node *like) {
  return sy_given(arg) ? sy_convert(sy_read_gradient(l, arg, sy_dims(like)), like->type.dtype) : sy_like(like, 0);
}

// The arguments are the gradients of the hidden state and the cell, the old cell, the new one and the workspace.
static void lower_lstm_backward(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[4]);
  sy_node *old = sy_read_as(l, &a[2], sy_compute_dtype(dtype)), *gates[LSTM_GATES];
  read_blocks(l, &a[4], NULL, old, LSTM_GATES, gates);
  sy_node *shown = sy_unary(SY_OP_TANH, sy_read_as(l, &a[3], old->type.dtype));
  sy_node *to_hidden = gradient_or_zeros(l, &a[0], old);
  sy_node *to_cell = sy_add(gradient_or_zeros(l, &a[1], old), through_tanh(sy_mul(to_hidden, gates[SHOW]), shown));
  sy_node *parts[] = {[ADMIT] = through_logistic(sy_mul(to_cell, gates[CANDIDATE]), gates[ADMIT]),
                      [FORGET] = through_logistic(sy_mul(to_cell, old), gates[FORGET]),
                      [CANDIDATE] = through_tanh(sy_mul(to_cell, gates[ADMIT]), gates[CANDIDATE]),
                      [SHOW] = through_logistic(sy_mul(to_hidden, shown), gates[SHOW])};
  sy_node *to_gates = sy_concatenate(LSTM_GATES, parts, 1);
  sy_yield(l, sy_convert(to_gates, dtype));
  sy_yield(l, sy_convert(sy_mul(to_cell, gates[FORGET]), dtype));
  yield_bias_gradient(l, to_gates, dtype, &a[5]);
}

enum { RESET, KEEP, FRESH, OLD, RECALLED };

static void lower_gru(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_node *w[GRU_WORKSPACE] = {[OLD] = sy_read_as(l, &a[2], sy_compute_dtype(dtype))}, *hidden[GRU_GATES];
  read_blocks(l, &a[0], &a[3], w[OLD], GRU_GATES, w);
  read_blocks(l, &a[1], &a[4], w[OLD], GRU_GATES, hidden);
  for (int i = RESET; i <= KEEP; i++) w[i] = sy_unary(SY_OP_LOGISTIC, sy_add(w[i], hidden[i]));
  w[RECALLED] = hidden[FRESH];
  w[FRESH] = sy_unary(SY_OP_TANH, sy_add(w[FRESH], sy_mul(w[RESET], w[RECALLED])));
  sy_yield(l, sy_convert(sy_add(w[FRESH], sy_mul(w[KEEP], sy_sub(w[OLD], w[FRESH]))), dtype));
  sy_yield(l, sy_convert(sy_concatenate(GRU_WORKSPACE, w, 1), dtype));
}

static void lower_gru_backward(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[1]);
  sy_node *gradient = sy_read_as(l, &a[0], sy_compute_dtype(dtype)), *w[GRU_WORKSPACE];
  read_blocks(l, &a[1], NULL, gradient, GRU_WORKSPACE, w);
  sy_node *to_fresh = through_tanh(sy_mul(gradient, sy_from(1, w[KEEP])), w[FRESH]);
  sy_node *parts[] = {[RESET] = through_logistic(sy_mul(to_fresh, w[RECALLED]), w[RESET]),
                      [KEEP] = through_logistic(sy_mul(gradient, sy_sub(w[OLD], w[FRESH])), w[KEEP]),
                      [FRESH] = to_fresh};
  sy_node *to_input = sy_concatenate(GRU_GATES, parts, 1);
  parts[FRESH] = sy_mul(to_fresh, w[RESET]);
  sy_node *to_hidden = sy_concatenate(GRU_GATES, parts, 1);
  sy_yield(l, sy_convert(to_input, dtype));
  sy_yield(l, sy_convert(to_hidden, dtype));
  sy_yield(l, sy_convert(sy_mul(gradient, w[KEEP]), dtype));
  yield_bias_gradient(l, to_input, dtype, &a[2]);
  yield_bias_gradient(l, to_hidden, dtype, &a[2]);
}

const sy_aten_op sy_recurrent_ops[] = {
    {"_thnn_fused_lstm_cell",
     "Tensor input_gates, Tensor hidden_gates, Tensor cx, Tensor? input_bias, Tensor? hidden_bias "
     "-> (Tensor, Tensor, Tensor)",
     .lower = lower_lstm},
    {"_thnn_fused_lstm_cell_backward_impl",
     "Tensor? grad_hy, Tensor? grad_cy, Tensor cx, Tensor cy, Tensor workspace, bool has_bias "
     "-> (Tensor, Tensor, Tensor)",
     .lower = lower_lstm_backward},
    {"_thnn_fused_gru_cell",
     "Tensor input_gates, Tensor hidden_gates, Tensor hx, Tensor? input_bias, Tensor? hidden_bias -> (Tensor, Tensor)",
     .lower = lower_gru},
    {"_thnn_fused_gru_cell_backward",
     "Tensor grad_hy, Tensor workspace, bool has_bias -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
     .lower = lower_gru_backward},
    {0},
};
