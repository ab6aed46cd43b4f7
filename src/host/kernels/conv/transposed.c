// Transposed convolution, without its zeros. Where the input is dilated by s, every s-th output meets the same taps,
// so each such phase is a plain convolution with those taps alone.
#include "host/kernels/conv/conv.h"

// Along one axis, the phases differ in at most one tap, one column of padding and one output, which gives at most five
// shapes. Phases of one shape share a plan.
enum { MOST_SHAPES = 5 * 5 * 5 };

typedef struct phase {
  sy_conv conv;
  int64_t weight_offset, out_offset;
  const sy_epilogue *epilogue;
} phase;

typedef struct phase_shape {
  int64_t in_channels, window[SY_CONV_SPATIAL_DIMS], pad_low[SY_CONV_SPATIAL_DIMS], out_sizes[SY_CONV_SPATIAL_DIMS];
} phase_shape;

// The plans of the shapes follow this in memory.
typedef struct transposed_plan {
  sy_product_plan plan;
  sy_conv conv;
  struct planned_shape {
    phase_shape shape;
    int64_t plan_at;
  } shapes[];
} transposed_plan;

bool sy_conv_has_phases(const sy_conv *conv) {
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

static phase_shape shape_of(const sy_conv *conv) {
  phase_shape shape = {.in_channels = conv->in_channels};
  memcpy(shape.window, conv->window, sizeof shape.window);
  memcpy(shape.pad_low, conv->pad_low, sizeof shape.pad_low);
  memcpy(shape.out_sizes, conv->out_sizes, sizeof shape.out_sizes);
  return shape;
}

// Returns `count` if the phase's shape is not among the first `count`.
static int find_shape(const struct planned_shape *shapes, int count, const phase *p) {
  const phase_shape shape = shape_of(&p->conv);
  int index = 0;
  while (index < count && memcmp(&shapes[index].shape, &shape, sizeof shape) != 0) index++;
  return index;
}

static void take_phase(const void *context, const sy_accumulators *block, int worker) {
  const phase *p = context;
  sy_accumulators moved = *block;
  moved.offset += p->out_offset;
  p->epilogue->take(p->epilogue->context, &moved, worker);
}

static void run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  const transposed_plan *whole = (const transposed_plan *)plan;
  const sy_conv *conv = &whole->conv;
  for (int64_t i = 0; i < count_phases(conv); i++) {
    phase p = phase_of(conv, i);
    const sy_epilogue moving = {take_phase, &p};
    sy_product_operands own = *operands;
    own.right = (const char *)own.right + p.weight_offset * sy_dtype_bytes(conv->dtype);
    p.epilogue = own.epilogue;
    if (p.epilogue) {
      own.epilogue = &moving;
    } else {
      own.out = (char *)own.out + p.out_offset * sy_dtype_bytes(conv->out_dtype);
    }
    const int64_t plan_at = whole->shapes[find_shape(whole->shapes, MOST_SHAPES, &p)].plan_at;
    sy_product_run((const sy_product_plan *)((const char *)plan + plan_at), pool, &own);
  }
}

static transposed_plan *joined(sy_arena *arena, struct planned_shape *shapes, const sy_product_plan *const *plans,
                               int count) {
  int64_t bytes = 0;
  sy_reserve(&bytes, (int64_t)(sizeof(transposed_plan) + (size_t)count * sizeof *shapes));
  for (int i = 0; i < count; i++) shapes[i].plan_at = sy_reserve(&bytes, (int64_t)plans[i]->bytes);
  transposed_plan *whole = sy_arena_zalloc(arena, (size_t)bytes);
  if (!whole) return NULL;
  whole->plan.bytes = (size_t)bytes;
  for (int i = 0; i < count; i++) {
    whole->shapes[i] = shapes[i];
    memcpy((char *)whole + shapes[i].plan_at, plans[i], plans[i]->bytes);
    if (plans[i]->scratch_bytes > whole->plan.scratch_bytes) whole->plan.scratch_bytes = plans[i]->scratch_bytes;
  }
  return whole;
}

const sy_product_plan *sy_transposed_conv_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv,
                                                  sy_conv_planner *prepare_phase) {
  struct planned_shape shapes[MOST_SHAPES];
  const sy_product_plan *plans[MOST_SHAPES];
  sy_arena parts = {0};
  int count = 0;
  bool planned = true;
  for (int64_t i = 0; planned && i < count_phases(conv); i++) {
    const phase p = phase_of(conv, i);
    if (find_shape(shapes, count, &p) < count) continue;
    shapes[count].shape = shape_of(&p.conv);
    plans[count] = prepare_phase(&parts, machine, &p.conv);
    planned = plans[count++] != NULL;
  }
  transposed_plan *whole = planned ? joined(arena, shapes, plans, count) : NULL;
  sy_arena_destroy(&parts);
  if (!whole) return NULL;
  whole->conv = *conv;
  whole->plan.threads = sy_pool_threads(machine->pool);
  whole->plan.line =
      sy_conv_line(conv, conv->out_channels / conv->groups, conv->in_dilations[SY_X] == 1 ? conv->out_sizes[SY_X] : 1);
  whole->plan.run = run;
  return &whole->plan;
}
