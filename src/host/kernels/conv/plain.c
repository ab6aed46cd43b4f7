// Convolution in f64, as threaded plain loops that need no scratch.
#include "host/kernels/conv/conv.h"
#include "host/kernels/vector/scalar.h"

enum { SMALL_WORK = 1 << 17 }; // multiply-adds that are not worth waking a thread for

typedef struct conv_job {
  const sy_conv *conv;
  double *out;
  const double *in, *weight, *bias;
} conv_job;

static double window_sum(const sy_conv *conv, const double *in, const double *weight, const int64_t position[]) {
  const int64_t channels = conv->in_channels / conv->groups;
  double sum = 0;
  for (int64_t tap = 0, taps = sy_product(SY_CONV_SPATIAL_DIMS, conv->window); tap < taps; tap++) {
    int64_t in_at = 0, weight_at = 0, rest = tap;
    bool inside = true;
    for (int d = SY_CONV_SPATIAL_DIMS - 1; d >= 0; rest /= conv->window[d--]) {
      int64_t source = sy_conv_source(conv, d, position[d], rest % conv->window[d]);
      inside &= source >= 0;
      in_at += source * conv->in_strides[2 + d];
      weight_at += rest % conv->window[d] * conv->weight_strides[2 + d];
    }
    for (int64_t i = 0; inside && i < channels; i++) {
      sum += in[in_at + i * conv->in_strides[1]] * weight[weight_at + i * conv->weight_strides[1]];
    }
  }
  return sum;
}

// A task is one output channel of one image.
static void conv_f64(const void *context, int64_t task, SY_UNUSED int worker) {
  const conv_job *job = context;
  const sy_conv *conv = job->conv;
  const int64_t image = task / conv->out_channels, channel = task % conv->out_channels;
  const int64_t first = channel / (conv->out_channels / conv->groups) * (conv->in_channels / conv->groups);
  const double *in = job->in + image * conv->in_strides[0] + first * conv->in_strides[1];
  for (int64_t i = 0, count = sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes); i < count; i++) {
    int64_t position[SY_CONV_SPATIAL_DIMS], rest = i;
    int64_t at = image * conv->out_strides[0] + channel * conv->out_strides[1];
    for (int d = SY_CONV_SPATIAL_DIMS - 1; d >= 0; rest /= conv->out_sizes[d--]) {
      position[d] = rest % conv->out_sizes[d];
      at += position[d] * conv->out_strides[2 + d];
    }
    double sum = window_sum(conv, in, job->weight + channel * conv->weight_strides[0], position);
    job->out[at] = conv->has_bias ? sum + job->bias[channel] : sum;
  }
}

typedef struct plain_plan {
  sy_product_plan plan;
  sy_conv conv;
} plain_plan;

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  const sy_conv *conv = &((const plain_plan *)plan)->conv;
  const conv_job job = {conv, operands->out, operands->left, operands->right, operands->bias};
  sy_pool_run(pool, conv_f64, &job, conv->batch * conv->out_channels);
}

const sy_product_plan *sy_plain_conv_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  const int64_t outputs = conv->batch * conv->out_channels * sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes);
  const int64_t depth = conv->in_channels * sy_product(SY_CONV_SPATIAL_DIMS, conv->window);
  const bool small = (double)outputs * (double)depth < SMALL_WORK;
  plain_plan kept = {{.threads = small ? 1 : sy_pool_threads(machine->pool), .run = run}, *conv};
  return sy_keep_product_plan(arena, &kept.plan, sizeof kept);
}
