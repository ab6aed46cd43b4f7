// The pointwise activations of neural networks.
#include "aten/ops/pointwise/erf.h"
#include "aten/ops/pointwise/pointwise.h"

static sy_node *relu(const sy_operands *o) { return sy_max(o->x[0], sy_like(o->x[0], 0)); }

static sy_node *leaky_relu(const sy_operands *o) {
  return sy_select(sy_is(o->x[0], SY_GT, 0), o->x[0], sy_mul(o->x[0], o->x[1]));
}

static sy_node *silu(const sy_operands *o) { return sy_mul(o->x[0], sy_unary(SY_OP_LOGISTIC, o->x[0])); }

static sy_node *gelu(const sy_operands *o) {
  bool approximate = sy_text_is(&o->args[1], "tanh");
  if (approximate || sy_text_is(&o->args[1], "none")) return sy_fused_gelu(o->x[0], approximate);
  return sy_fail(o->l, SY_INVALID, "approximate argument must be either none or tanh.");
}

static sy_node *elu(const sy_operands *o) {
  sy_node *below = sy_mul(sy_unary(SY_OP_EXPM1, sy_mul(o->x[0], o->x[3])), o->x[1]);
  return sy_mul(sy_select(sy_is(o->x[0], SY_GT, 0), o->x[0], below), o->x[2]);
}

static sy_node *smooth_ramp(sy_node *x) { return sy_unary(SY_OP_LOG1P, sy_exp(x)); }

static sy_node *softplus(const sy_operands *o) {
  sy_node *steep = sy_mul(o->x[0], o->x[1]);
  return sy_select(sy_compare(SY_GT, steep, o->x[2]), o->x[0], sy_div(smooth_ramp(steep), o->x[1]));
}

static sy_node *mish(const sy_operands *o) { return sy_mul(o->x[0], sy_unary(SY_OP_TANH, smooth_ramp(o->x[0]))); }

static sy_node *hardtanh(const sy_operands *o) {
  if (sy_is_unsigned(o->dtype)) {
    sy_node *least = sy_min(sy_read_as(o->l, &o->args[1], SY_F32), sy_read_as(o->l, &o->args[2], SY_F32));
    sy_fail_if(o->l, sy_is(least, SY_LT, 0), SY_INVALID, "cannot do hardtanh on an unsigned type with negative limits");
  }
  return sy_min(sy_max(o->x[0], o->x[1]), o->x[2]);
}

// With integers, the threshold is an integer too.
static sy_node *threshold(const sy_operands *o) {
  sy_node *x = sy_as_stored(o->l, sy_widen(o->x[0]), o->dtype);
  return sy_select(sy_compare(SY_LE, x, sy_read_as(o->l, &o->args[1], x->type.dtype)), o->x[2], o->x[0]);
}

static sy_node *hardsigmoid(const sy_operands *o) { return sy_over(sy_clip(sy_plus(o->x[0], 3), 0, 6), 6); }

static sy_node *hardswish(const sy_operands *o) { return sy_mul(o->x[0], hardsigmoid(o)); }

const sy_aten_op sy_activation_ops[] = {
    {"relu", "Tensor self", sy_pointwise_number, .formula = relu},
    {"leaky_relu", "Tensor self, coefficient Scalar negative_slope", sy_pointwise_floats, .formula = leaky_relu},
    {"sigmoid", "Tensor self", sy_pointwise_to_float, SY_OP_LOGISTIC, .formula = sy_formula_unary,
     .takes_complex = true},
    {"silu", "Tensor self", sy_pointwise_floats, .formula = silu},
    {"gelu", "Tensor self, str approximate", sy_pointwise_floats, .formula = gelu},
    {"elu", "Tensor self, coefficient Scalar alpha, coefficient Scalar scale, coefficient Scalar input_scale",
     sy_pointwise_floats, .formula = elu},
    {"softplus", "Tensor self, coefficient Scalar beta, coefficient Scalar threshold", sy_pointwise_floats,
     .formula = softplus},
    {"mish", "Tensor self", sy_pointwise_floats, .formula = mish},
    {"hardtanh", "Tensor self, fill Scalar min_val, fill Scalar max_val", sy_pointwise_into_self, .formula = hardtanh},
    {"threshold", "Tensor self, coefficient Scalar threshold, fill Scalar value", sy_pointwise_into_self,
     .formula = threshold},
    {"hardsigmoid", "Tensor self", sy_pointwise_floats, .formula = hardsigmoid},
    {"hardswish", "Tensor self", sy_pointwise_floats, .formula = hardswish},
    {0},
};
