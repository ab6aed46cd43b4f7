// The fused optimizers and the ops of GradScaler. Each is one program for all of its tensors.
//
// What a schedule changes from step to step is an input of the program: rates, weight decay and momentum.
#include <math.h>

#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"
#include "ir/algorithms/nodes.h"

enum { PARAMETERS, GRADIENTS };

// The update of one parameter.
typedef struct update {
  sy_lowering *l;
  const sy_arg *args;
  int index;
  sy_node *parameter, *gradient; // in the compute type; the gradient is unscaled, and negated to maximize
  sy_node *skipped;              // whether GradScaler found an overflow; NULL without one
} update;

static const sy_arg *item(const update *u, int list) { return &sy_items(u->l, &u->args[list])[u->index]; }

static sy_node *single(sy_lowering *l, const sy_arg *arg, sy_dtype dtype) {
  sy_node *x = sy_read_as(l, arg, dtype);
  if (sy_type_count(&x->type) == 1) return sy_reshape(x, SY_NO_INTS);
  return sy_fail(l, SY_INVALID, "expected a single number, but got a tensor of size %s", sy_show(sy_dims(x)).text);
}

static sy_node *setting(const update *u, int place) { return single(u->l, &u->args[place], u->parameter->type.dtype); }

static sy_node *state(const update *u, int list) {
  return sy_convert(sy_read_gradient(u->l, item(u, list), sy_dims(u->parameter)), u->parameter->type.dtype);
}

static void keep(const update *u, int list, sy_node *value) {
  sy_write_arg(u->l, item(u, list), u->skipped ? sy_select(u->skipped, state(u, list), value) : value);
}

static sy_node *decayed_gradient(const update *u, int decay) {
  if (sy_is_fixed_at(&u->args[decay], 0)) return u->gradient;
  return sy_add(u->gradient, sy_mul(u->parameter, setting(u, decay)));
}

static void expect_one_each(sy_lowering *l, const sy_arg *a, int list) {
  SY_EXPECT(l, a[list].count == a[PARAMETERS].count,
            "Tensor lists must have the same number of tensors, got %" PRId64 " and %" PRId64, a[PARAMETERS].count,
            a[list].count);
}

// The last arguments of every optimizer are grad_scale and found_inf, which start at `scaler`.
static void update_each(sy_lowering *l, const sy_arg *a, int maximize, int scaler, void (*rule)(const update *u)) {
  expect_one_each(l, a, GRADIENTS);
  for (update u = {.l = l, .args = a}; u.index < a[PARAMETERS].count && !sy_failed(l); u.index++) {
    u.parameter = sy_widen(sy_read_floats(l, item(&u, PARAMETERS)));
    u.gradient = state(&u, GRADIENTS);
    if (sy_given(&a[scaler + 1])) u.skipped = sy_is(setting(&u, scaler + 1), SY_EQ, 1);
    if (sy_given(&a[scaler])) {
      u.gradient = sy_div(u.gradient, setting(&u, scaler));
      keep(&u, GRADIENTS, u.gradient);
    }
    if (sy_flag(&a[maximize])) u.gradient = sy_negate(u.gradient);
    rule(&u);
  }
}

enum { SGD_BUFFERS = 2, SGD_DECAY, SGD_MOMENTUM, SGD_RATE, SGD_DAMPENING, SGD_NESTEROV, SGD_MAXIMIZE, SGD_FIRST };

static void sgd(const update *u) {
  sy_node *direction = decayed_gradient(u, SGD_DECAY);
  if (u->args[SGD_BUFFERS].count) {
    sy_node *momentum = setting(u, SGD_MOMENTUM), *velocity = direction;
    if (!sy_flag(&u->args[SGD_FIRST])) {
      velocity = sy_add(sy_mul(state(u, SGD_BUFFERS), momentum),
                        sy_times(direction, 1 - sy_fixed_or(&u->args[SGD_DAMPENING], 0)));
    }
    keep(u, SGD_BUFFERS, velocity);
    direction = sy_flag(&u->args[SGD_NESTEROV]) ? sy_add(direction, sy_mul(velocity, momentum)) : velocity;
  }
  keep(u, PARAMETERS, sy_sub(u->parameter, sy_mul(direction, setting(u, SGD_RATE))));
}

static void lower_sgd(sy_lowering *l, const sy_arg *a) {
  if (a[SGD_BUFFERS].count) expect_one_each(l, a, SGD_BUFFERS);
  update_each(l, a, SGD_MAXIMIZE, SGD_FIRST + 1, sgd);
}

enum { MEANS = 2, SQUARES, PEAKS, STEPS, RATE, BETA1, BETA2, DECAY, EPSILON, AMSGRAD, MAXIMIZE };
enum { COUPLED, DECOUPLED };

// Returns 1 - beta^step, without the cancellation that a beta near 1 would cause.
static sy_node *correction(sy_node *step, sy_node *log_beta) {
  return sy_negate(sy_unary(SY_OP_EXPM1, sy_mul(step, log_beta)));
}

static void adam(const update *u) {
  bool decoupled = sy_current_op(u->l)->variant == DECOUPLED;
  sy_node *gradient = decoupled ? u->gradient : decayed_gradient(u, DECAY), *parameter = u->parameter;
  sy_node *rate = setting(u, RATE), *beta1 = setting(u, BETA1);
  sy_node *step = single(u->l, item(u, STEPS), parameter->type.dtype);
  double beta2 = sy_fixed_or(&u->args[BETA2], 0);
  if (decoupled) parameter = sy_mul(parameter, sy_from(1, sy_mul(rate, setting(u, DECAY))));
  sy_node *mean = sy_add(sy_mul(state(u, MEANS), beta1), sy_mul(gradient, sy_from(1, beta1)));
  sy_node *square = sy_add(sy_times(state(u, SQUARES), beta2), sy_times(sy_square(gradient), 1 - beta2));
  keep(u, MEANS, mean);
  keep(u, SQUARES, square);
  if (sy_flag(&u->args[AMSGRAD])) {
    square = sy_max(square, state(u, PEAKS));
    keep(u, PEAKS, square);
  }
  sy_node *unbias = sy_unary(SY_OP_RSQRT, correction(step, sy_like(step, log(beta2))));
  sy_node *denominator = sy_plus(sy_mul(sy_sqrt(square), unbias), sy_fixed_or(&u->args[EPSILON], 0));
  sy_node *stride = sy_div(rate, correction(step, sy_log(beta1)));
  keep(u, PARAMETERS, sy_sub(parameter, sy_div(sy_mul(mean, stride), denominator)));
}

static void lower_adam(sy_lowering *l, const sy_arg *a) {
  for (int list = MEANS; list <= STEPS; list++) {
    if (list != PEAKS || sy_flag(&a[AMSGRAD])) expect_one_each(l, a, list);
  }
  update_each(l, a, MAXIMIZE, MAXIMIZE + 1, adam);
}

enum {
  ADAGRAD_SUMS = 2,
  ADAGRAD_STEPS,
  ADAGRAD_RATE,
  ADAGRAD_FADING,
  ADAGRAD_DECAY,
  ADAGRAD_EPSILON,
  ADAGRAD_MAXIMIZE
};

static void adagrad(const update *u) {
  sy_node *gradient = decayed_gradient(u, ADAGRAD_DECAY), *sum = sy_add(state(u, ADAGRAD_SUMS), sy_square(gradient));
  sy_node *earlier = sy_plus(single(u->l, item(u, ADAGRAD_STEPS), sum->type.dtype), -1);
  sy_node *rate = sy_div(setting(u, ADAGRAD_RATE), sy_plus(sy_mul(earlier, setting(u, ADAGRAD_FADING)), 1));
  sy_node *denominator = sy_plus(sy_sqrt(sum), sy_fixed_or(&u->args[ADAGRAD_EPSILON], 0));
  keep(u, ADAGRAD_SUMS, sum);
  keep(u, PARAMETERS, sy_sub(u->parameter, sy_div(sy_mul(gradient, rate), denominator)));
}

static void lower_adagrad(sy_lowering *l, const sy_arg *a) {
  expect_one_each(l, a, ADAGRAD_SUMS);
  expect_one_each(l, a, ADAGRAD_STEPS);
  update_each(l, a, ADAGRAD_MAXIMIZE, ADAGRAD_MAXIMIZE + 1, adagrad);
}

static sy_node *is_finite(sy_node *x) { return sy_is(sy_abs(x), SY_LT, INFINITY); }

static void lower_unscale(sy_lowering *l, const sy_arg *a) {
  const sy_arg *gradients = sy_items(l, &a[0]);
  sy_node *found = single(l, &a[1], SY_F32);
  for (int i = 0; i < a[0].count && !sy_failed(l); i++) {
    sy_node *x = sy_as_stored(l, sy_widen(sy_read_floats(l, &gradients[i])), sy_dtype_of(&gradients[i]));
    found = sy_select(sy_reduce_all(SY_OP_AND, is_finite(x)), found, sy_like(found, 1));
    sy_write_arg(l, &gradients[i], sy_mul(x, single(l, &a[2], x->type.dtype)));
  }
  sy_write_arg(l, &a[1], sy_reshape(found, sy_sizes_of(&a[1])));
}

// The scale shrinks on an overflow, and grows after `interval` steps without one, as long as it stays finite.
static void lower_update_scale(sy_lowering *l, const sy_arg *a) {
  sy_node *scale = single(l, &a[0], SY_F32), *overflowed = sy_is(single(l, &a[2], SY_F32), SY_NE, 0);
  sy_node *streak = sy_plus(single(l, &a[1], SY_I32), 1), *due = sy_is(streak, SY_EQ, (double)a[5].integer);
  sy_node *grown = sy_times(scale, sy_fixed_or(&a[3], 1)), *shrunk = sy_times(scale, sy_fixed_or(&a[4], 1));
  scale = sy_select(overflowed, shrunk, sy_select(sy_and(due, is_finite(grown)), grown, scale));
  streak = sy_select(sy_or(overflowed, due), sy_like(streak, 0), streak);
  sy_write_arg(l, &a[1], sy_reshape(streak, sy_sizes_of(&a[1])));
  sy_yield(l, sy_reshape(scale, sy_sizes_of(&a[0])));
}

const sy_aten_op sy_optimizer_ops[] = {
    {"_fused_sgd_",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! momentum_buffer_list, multiplier float weight_decay, "
     "coefficient float momentum, coefficient float lr, float dampening, bool nesterov, bool maximize, "
     "bool is_first_step, Tensor? grad_scale, Tensor? found_inf -> ()",
     .lower = lower_sgd},
    {"_fused_sgd_.tensor_lr",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! momentum_buffer_list, multiplier float weight_decay, "
     "coefficient float momentum, Tensor lr, float dampening, bool nesterov, bool maximize, bool is_first_step, "
     "Tensor? grad_scale, Tensor? found_inf -> ()",
     .lower = lower_sgd},
    {"_fused_adam_",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! exp_avgs, Tensor[]! exp_avg_sqs, Tensor[]! max_exp_avg_sqs, "
     "Tensor[] state_steps, coefficient float lr, coefficient float beta1, float beta2, "
     "multiplier float weight_decay, float eps, bool amsgrad, bool maximize, Tensor? grad_scale, Tensor? found_inf "
     "-> ()",
     lower_adam, .variant = COUPLED},
    {"_fused_adam_.tensor_lr",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! exp_avgs, Tensor[]! exp_avg_sqs, Tensor[]! max_exp_avg_sqs, "
     "Tensor[] state_steps, Tensor lr, coefficient float beta1, float beta2, multiplier float weight_decay, "
     "float eps, bool amsgrad, bool maximize, Tensor? grad_scale, Tensor? found_inf -> ()",
     lower_adam, .variant = COUPLED},
    {"_fused_adamw_",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! exp_avgs, Tensor[]! exp_avg_sqs, Tensor[]! max_exp_avg_sqs, "
     "Tensor[] state_steps, coefficient float lr, coefficient float beta1, float beta2, "
     "multiplier float weight_decay, float eps, bool amsgrad, bool maximize, Tensor? grad_scale, Tensor? found_inf "
     "-> ()",
     lower_adam, .variant = DECOUPLED},
    {"_fused_adamw_.tensor_lr",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! exp_avgs, Tensor[]! exp_avg_sqs, Tensor[]! max_exp_avg_sqs, "
     "Tensor[] state_steps, Tensor lr, coefficient float beta1, float beta2, multiplier float weight_decay, "
     "float eps, bool amsgrad, bool maximize, Tensor? grad_scale, Tensor? found_inf -> ()",
     lower_adam, .variant = DECOUPLED},
    {"_fused_adagrad_",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! state_sums, Tensor[]! state_steps, coefficient float lr, "
     "coefficient float lr_decay, multiplier float weight_decay, float eps, bool maximize, Tensor? grad_scale, "
     "Tensor? found_inf -> ()",
     .lower = lower_adagrad},
    {"_fused_adagrad_.tensor_lr",
     "Tensor[]! self, Tensor[]! grads, Tensor[]! state_sums, Tensor[] state_steps, Tensor lr, "
     "coefficient float lr_decay, multiplier float weight_decay, float eps, bool maximize, Tensor? grad_scale, "
     "Tensor? found_inf -> ()",
     .lower = lower_adagrad},
    {"_amp_foreach_non_finite_check_and_unscale_", "Tensor[]! self, Tensor! found_inf, Tensor inv_scale -> ()",
     .lower = lower_unscale},
    {"_amp_update_scale_",
     "Tensor! self, Tensor! growth_tracker, Tensor found_inf, float scale_growth_factor, float scale_backoff_factor, "
     "int growth_interval",
     .lower = lower_update_scale},
    {0},
};
