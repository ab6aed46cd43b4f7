// Transposed convolution, without its zeros. Where the input is dilated by s, every s-th output meets the same taps,
// so each such phase is a plain convolution with those taps alone.
#include "host/kernels/conv/conv.h"

typedef struct phase {
  sy_conv conv;
  int64_t weight_offset, out_offset;
  const sy_epilogue *epilogue;
} phase;

static bool suits(const sy_kernels *kernels, const sy_conv *conv) {
  (void)kernels;
  bool dilated = false;
  for (int d = 0; d < SY_CONV_SPATIAL_DIMS; d++) {
    if (conv->in_dilations[d] == 1) continue;
    if (conv->steps[d] != 1 || conv->window_dilations[d] != 1) return false;
    dilated = true;
  }
  return dilated;
}

static int64_t phases_along(const sy_conv *conv, int d) { return sy_min64(conv->in_dilations[d], conv->out_sizes[d]); }

static int64_t count_phases(const sy_conv *conv) {
  return phases_along(conv, SY_Z) * phases_along(conv, SY_Y) * phases_along(conv, SY_X);
}

static phase phase_of(const sy_conv *conv, int64_t index) {
  phase p = {.conv = *conv};
  for (int d = 0; d < SY_CONV_SPATIAL_DIMS; index /= phases_along(conv, d++)) {
    const int64_t gap = conv->in_dilations[d], output = index % phases_along(conv, d);
    const int64_t tap = ((conv->pad_low[d] - output) % gap + gap) % gap;
    if (tap < conv->window[d]) {
      p.conv.window[d] = sy_ceil_div(conv->window[d] - tap, gap);
      p.weight_offset += tap * conv->weight_strides[2 + d];
    } else {
      p.conv.in_channels = 0; // it meets only zeros
    }
    p.conv.weight_strides[2 + d] *= gap;
    p.conv.in_dilations[d] = 1;
    p.conv.pad_low[d] = (conv->pad_low[d] - output - tap) / gap;
    p.conv.out_sizes[d] = sy_ceil_div(conv->out_sizes[d] - output, gap);
    p.conv.out_strides[2 + d] *= gap;
    p.out_offset += output * conv->out_strides[2 + d];
  }
  return p;
}

static size_t scratch_bytes(const sy_machine *machine, const sy_conv *conv) {
  int64_t bytes = 0;
  for (int64_t i = 0; i < count_phases(conv); i++) {
    const phase p = phase_of(conv, i);
    bytes = sy_max64(bytes, (int64_t)sy_conv_scratch(machine, &p.conv));
  }
  return (size_t)bytes;
}

static void take_sums(const void *context, const sy_accumulators *sums, int worker) {
  const phase *p = context;
  sy_accumulators moved = *sums;
  moved.offset += p->out_offset;
  p->epilogue->take(p->epilogue->context, &moved, worker);
}

static void run(const sy_machine *machine, const sy_conv *conv, const sy_conv_operands *operands, void *scratch) {
  for (int64_t i = 0; i < count_phases(conv); i++) {
    phase p = phase_of(conv, i);
    const sy_epilogue moving = {take_sums, &p};
    sy_conv_operands own = *operands;
    own.weight += p.weight_offset * sy_dtype_bytes(conv->dtype);
    p.epilogue = own.out.epilogue;
    if (p.epilogue) {
      own.out.epilogue = &moving;
    } else {
      own.out.data += p.out_offset * sy_dtype_bytes(own.out.dtype);
    }
    sy_conv_method_for(machine->kernels, &p.conv)->run(machine, &p.conv, &own, scratch);
  }
}

const sy_conv_method sy_by_phases = {suits, scratch_bytes, run};
