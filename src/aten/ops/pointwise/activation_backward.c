// The gradients of activations and softmax. In each formula, x[0] is the gradient of the result.
#include <math.h>

#include "aten/ops/common/floats.h"
#include "aten/ops/pointwise/erf.h"
#include "aten/ops/pointwise/pointwise.h"
#include "aten/program/promote.h"

static sy_node *logistic(sy_node *x) { return sy_unary(SY_OP_LOGISTIC, x); }

static sy_node *zero_where(sy_node *flat, sy_node *gradient) { return sy_select(flat, sy_like(gradient, 0), gradient); }

static sy_node *threshold(const sy_operands *o) { return zero_where(sy_compare(SY_LE, o->x[1], o->x[2]), o->x[0]); }

static sy_node *leaky_relu(const sy_operands *o) {
  if (sy_flag(&o->args[3]) && sy_fixed_or(&o->args[2], 0) < 0) {
    return sy_fail(o->l, SY_INVALID, "an in-place leaky_relu with a negative slope has no gradient");
  }
  return sy_select(sy_is(o->x[1], SY_GT, 0), o->x[0], sy_times(o->x[0], sy_fixed_or(&o->args[2], 0)));
}

static sy_node *sigmoid(const sy_operands *o) { return sy_mul(sy_mul(o->x[0], sy_from(1, o->x[1])), o->x[1]); }

static sy_node *hyperbolic_tangent(const sy_operands *o) { return sy_mul(o->x[0], sy_from(1, sy_square(o->x[1]))); }

static sy_node *silu(const sy_operands *o) {
  sy_node *gate = logistic(o->x[1]);
  return sy_mul(sy_mul(o->x[0], gate), sy_plus(sy_mul(o->x[1], sy_from(1, gate)), 1));
}

// The tanh approximation is x times the logistic function of twice its cubic.
static sy_node *gelu(const sy_operands *o) {
  sy_node *x = o->x[1], *square = sy_square(x);
  if (sy_text_is(&o->args[2], "tanh")) {
    const double linear = 2 * sqrt(M_2_PI), cubic = linear * 0.044715;
    sy_node *gate = logistic(sy_mul(x, sy_plus(sy_times(square, cubic), linear)));
    sy_node *slope = sy_mul(x, sy_plus(sy_times(square, 3 * cubic), linear));
    return sy_mul(sy_mul(o->x[0], gate), sy_plus(sy_mul(slope, sy_from(1, gate)), 1));
  }
  if (!sy_text_is(&o->args[2], "none")) {
    return sy_fail(o->l, SY_INVALID, "approximate argument must be either none or tanh.");
  }
  sy_node *below = sy_times(sy_plus(sy_fused_erf(sy_times(x, M_SQRT1_2)), 1), 0.5);
  sy_node *density = sy_times(sy_exp(sy_times(square, -0.5)), 0.5 * M_2_SQRTPI * M_SQRT1_2);
  return sy_mul(o->x[0], sy_add(below, sy_mul(x, density)));
}

// The last operand is the input of elu, or its result if the flag before it says so.
static sy_node *elu(const sy_operands *o) {
  sy_node *scale = o->x[2], *steepness = o->x[3], *x = o->x[4], *floor = sy_mul(o->x[1], scale);
  sy_node *height = sy_flag(&o->args[4]) ? sy_add(x, floor) : sy_mul(sy_exp(sy_mul(x, steepness)), floor);
  return sy_mul(o->x[0], sy_select(sy_is(x, SY_LE, 0), sy_mul(height, steepness), scale));
}

static sy_node *softplus(const sy_operands *o) {
  sy_node *steep = sy_mul(o->x[1], o->x[2]);
  return sy_select(sy_compare(SY_GT, steep, o->x[3]), o->x[0], sy_mul(o->x[0], logistic(steep)));
}

static sy_node *mish(const sy_operands *o) {
  sy_node *x = o->x[1], *gate = sy_unary(SY_OP_TANH, sy_unary(SY_OP_LOG1P, sy_exp(x)));
  return sy_mul(o->x[0], sy_add(gate, sy_mul(sy_mul(x, logistic(x)), sy_from(1, sy_square(gate)))));
}

static sy_node *log_sigmoid(const sy_operands *o) { return sy_mul(o->x[0], logistic(sy_negate(o->x[1]))); }

static sy_node *hardtanh(const sy_operands *o) {
  return zero_where(sy_or(sy_compare(SY_LE, o->x[1], o->x[2]), sy_compare(SY_GE, o->x[1], o->x[3])), o->x[0]);
}

static sy_node *hardsigmoid(const sy_operands *o) {
  return sy_select(sy_is(sy_abs(o->x[1]), SY_LT, 3), sy_over(o->x[0], 6), sy_like(o->x[0], 0));
}

static sy_node *hardswish(const sy_operands *o) {
  sy_node *x = o->x[1], *between = sy_mul(o->x[0], sy_plus(sy_over(x, 3), 0.5));
  return zero_where(sy_is(x, SY_LE, -3), sy_select(sy_is(x, SY_LT, 3), between, o->x[0]));
}

static sy_node *shrink(const sy_operands *o) {
  return zero_where(sy_compare(SY_LE, sy_abs(o->x[1]), o->x[2]), o->x[0]);
}

static sy_node *dropout(const sy_operands *o) {
  return sy_mul(o->x[0], sy_times(o->x[1], sy_fixed_or(&o->args[2], 1)));
}

enum { PLAIN, LOGARITHM };

static void lower_softmax(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_or(&a[3], SY_F32), wide = sy_compute_dtype(dtype);
  SY_EXPECT(l, sy_is_float(dtype), "not implemented for '%s'", sy_dtype_name(dtype));
  sy_node *y = sy_at_least_1d(sy_read_as(l, &a[1], wide)), *gradient = sy_read_gradient(l, &a[0], sy_sizes_of(&a[1]));
  gradient = sy_at_least_1d(sy_convert(gradient, wide));
  sy_ints dim = SY_INTS(sy_wrap_dim(l, a[2].integer, y->type.rank));
  if (sy_failed(l)) return;
  bool logarithm = sy_current_op(l)->variant == LOGARITHM;
  sy_node *total = sy_broadcast_like(sy_reduce_by(SY_OP_ADD, logarithm ? gradient : sy_mul(gradient, y), dim), y, dim);
  sy_node *to_x = logarithm ? sy_sub(gradient, sy_mul(sy_exp(y), total)) : sy_mul(y, sy_sub(gradient, total));
  sy_yield(l, sy_reshape(sy_convert(to_x, dtype), sy_sizes_of(&a[1])));
}

const sy_aten_op sy_activation_backward_ops[] = {
    {"threshold_backward", "Tensor grad_output, Tensor self, Scalar threshold", sy_pointwise_number,
     .formula = threshold},
    {"leaky_relu_backward", "Tensor grad_output, Tensor self, fixed Scalar negative_slope, bool self_is_result",
     sy_pointwise_floats, .formula = leaky_relu},
    {"sigmoid_backward", "Tensor grad_output, Tensor output", sy_pointwise_floats, .formula = sigmoid},
    {"tanh_backward", "Tensor grad_output, Tensor output", sy_pointwise_floats, .formula = hyperbolic_tangent},
    {"silu_backward", "Tensor grad_output, Tensor self", sy_pointwise_floats, .formula = silu},
    {"gelu_backward", "Tensor grad_output, Tensor self, str approximate", sy_pointwise_floats, .formula = gelu},
    {"elu_backward",
     "Tensor grad_output, coefficient Scalar alpha, coefficient Scalar scale, coefficient Scalar input_scale, "
     "bool is_result, Tensor self_or_result",
     sy_pointwise_floats, .formula = elu},
    {"softplus_backward", "Tensor grad_output, Tensor self, coefficient Scalar beta, coefficient Scalar threshold",
     sy_pointwise_floats, .formula = softplus},
    {"mish_backward", "Tensor grad_output, Tensor self", sy_pointwise_floats, .formula = mish},
    {"log_sigmoid_backward", "Tensor grad_output, Tensor self, unused Tensor buffer", sy_pointwise_floats,
     .formula = log_sigmoid},
    {"hardtanh_backward", "Tensor grad_output, Tensor self, coefficient Scalar min_val, coefficient Scalar max_val",
     sy_pointwise_step, .formula = hardtanh},
    {"hardsigmoid_backward", "Tensor grad_output, Tensor self", sy_pointwise_floats, .formula = hardsigmoid},
    {"hardswish_backward", "Tensor grad_output, Tensor self", sy_pointwise_floats, .formula = hardswish},
    {"hardshrink_backward", "Tensor grad_out, Tensor self, fill Scalar lambd", sy_pointwise_step, .formula = shrink},
    {"softshrink_backward", "Tensor grad_output, Tensor self, fill Scalar lambd", sy_pointwise_step, .formula = shrink},
    {"native_dropout_backward", "Tensor grad_output, Tensor mask, float scale", sy_pointwise_to_float,
     .formula = dropout},
    {"_softmax_backward_data", "Tensor grad_output, Tensor output, int dim, ScalarType input_dtype", lower_softmax,
     .variant = PLAIN},
    {"_log_softmax_backward_data", "Tensor grad_output, Tensor output, int dim, ScalarType input_dtype", lower_softmax,
     .variant = LOGARITHM},
    {0},
};
