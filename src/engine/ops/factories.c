// Ops that make a tensor, and those that convert one unless it is already as asked.
#include "engine/ops/player.h"

static sy_dtype dtype_or(const sy_term *term, sy_dtype absent) { return sy_is_none(term) ? absent : term->dtype; }
static sy_format format_or(const sy_term *term, sy_format absent) { return sy_is_none(term) ? absent : term->format; }

static sy_dtype dtype_for(const sy_player *p, const sy_term *number) {
  if (sy_is_whole(number)) return number->number.dtype;
  return sy_is_complex(number->number.dtype) ? sy_complex_dtype(p->default_float) : p->default_float;
}

enum { EMPTY, ZEROS, ONES, FULL, UNIFORM, NORMAL };

// `value` is read only for FULL.
static sy_term filled(sy_player *p, sy_term x, const sy_term *value) {
  switch (p->row->variant) {
  case ZEROS: return SY_PLAY(p, "zero_", x);
  case ONES: return SY_PLAY(p, "fill_.Scalar", x, sy_term_int(1));
  case FULL: return SY_PLAY(p, value->kind == SY_TERM_TENSOR ? "fill_.Tensor" : "fill_.Scalar", x, *value);
  case UNIFORM: return SY_PLAY(p, "uniform_", x, sy_term_int(0), sy_term_int(1));
  case NORMAL: return SY_PLAY(p, "normal_", x, sy_term_int(0), sy_term_int(1));
  default: return x;
  }
}

// The arguments are the sizes, the value if it is FULL, the dtype, three that are ignored, and perhaps a format.
static sy_term make(sy_player *p, const sy_term *a, sy_dtype usual) {
  const sy_term *options = &a[1 + (p->row->variant == FULL)];
  sy_list sizes = sy_wholes(&a[0]);
  sy_list order = sy_format_order(sizes.n, format_or(&options[4], SY_CONTIGUOUS) == SY_CHANNELS_LAST);
  return filled(p, sy_player_empty(p, dtype_or(options, usual), SY_VIEW(sizes), SY_VIEW(order)), &a[1]);
}

static sy_term play_make(sy_player *p, const sy_term *a) {
  return make(p, a, p->row->variant == FULL ? dtype_for(p, &a[1]) : p->default_float);
}

static sy_term play_new(sy_player *p, const sy_term *a) { return make(p, a + 1, a[0].tensor.dtype); }

static sy_term play_like(sy_player *p, const sy_term *a) {
  const sy_tensor *x = &a[0].tensor;
  const sy_term *options = &a[1 + (p->row->variant == FULL)];
  sy_format format = format_or(&options[4], SY_PRESERVE_FORMAT);
  sy_list order = format == SY_PRESERVE_FORMAT ? sy_pointwise_order(sy_sizes(x), 1, &x)
                                               : sy_format_order(x->rank, format == SY_CHANNELS_LAST);
  return filled(p, sy_player_empty(p, dtype_or(options, x->dtype), sy_sizes(x), SY_VIEW(order)), &a[1]);
}

static sy_term play_scalar(sy_player *p, const sy_term *a) {
  return filled(p, sy_player_empty(p, dtype_or(&a[1], p->default_float), SY_NO_INTS, SY_NO_INTS), &a[0]);
}

// Makes an empty out= tensor, which the call then resizes.
static sy_term target(sy_player *p, const sy_term *dtype, sy_dtype usual) {
  return sy_player_empty(p, dtype_or(dtype, usual), SY_INTS(0), SY_NO_INTS);
}

// The variant is the number of bounds and steps that are given.
static sy_term play_arange(sy_player *p, const sy_term *a) {
  int given = p->row->variant;
  sy_term start = given > 1 ? a[0] : sy_term_int(0), end = a[given > 1], step = given > 2 ? a[2] : sy_term_int(1);
  bool whole = sy_is_whole(&start) && sy_is_whole(&end) && sy_is_whole(&step);
  return SY_PLAY(p, "arange.start_out", start, end, step, target(p, &a[given], whole ? SY_I64 : p->default_float));
}

static sy_term play_linspace(sy_player *p, const sy_term *a) {
  return SY_PLAY(p, "linspace.out", a[0], a[1], a[2], target(p, &a[3], p->default_float));
}

static sy_term play_logspace(sy_player *p, const sy_term *a) {
  return SY_PLAY(p, "logspace.out", a[0], a[1], a[2], a[3], target(p, &a[4], p->default_float));
}

// The variant is the number of sizes that are given.
static sy_term play_eye(sy_player *p, const sy_term *a) {
  int given = p->row->variant;
  return SY_PLAY(p, "eye.m_out", a[0], a[given - 1], target(p, &a[given], p->default_float));
}

// The variant says whether the lower bound is given.
static sy_term play_randint(sy_player *p, const sy_term *a) {
  const sy_term *high = &a[p->row->variant];
  sy_list sizes = sy_wholes(&high[1]);
  sy_term x = sy_player_empty(p, dtype_or(&high[2], SY_I64), SY_VIEW(sizes), SY_NO_INTS);
  return SY_PLAY(p, "random_.from", x, p->row->variant ? a[0] : sy_term_int(0), *high);
}

static bool has_format(const sy_tensor *x, sy_format format) {
  if (format == SY_PRESERVE_FORMAT) return true;
  sy_list order = sy_format_order(x->rank, format == SY_CHANNELS_LAST);
  int64_t strides[SY_MAX_RANK];
  sy_dense_strides(sy_sizes(x), SY_VIEW(order), strides);
  for (int d = 0; d < x->rank; d++) {
    if (x->sizes[d] != 1 && x->strides[d] != strides[d]) return sy_numel(x) == 0;
  }
  return true;
}

static sy_term play_contiguous(sy_player *p, const sy_term *a) {
  return has_format(&a[0].tensor, a[1].format) ? a[0] : SY_PLAY(p, "clone", a[0], a[1]);
}

// The variant is the place of the argument that forces a copy. The format follows it.
static sy_term play_to(sy_player *p, const sy_term *a) {
  const sy_term *type = sy_is_none(&a[1]) || a[2].kind == SY_TERM_DTYPE ? &a[2] : &a[1], *copy = &a[p->row->variant];
  sy_dtype own = a[0].tensor.dtype;
  sy_dtype dtype = type->kind == SY_TERM_TENSOR ? type->tensor.dtype : type->kind == SY_TERM_DTYPE ? type->dtype : own;
  if (dtype == own && !sy_whole_or(copy, 0) && has_format(&a[0].tensor, format_or(&copy[1], SY_PRESERVE_FORMAT)))
    return a[0];
  return SY_PLAY(p, "_to_copy", a[0], sy_term_dtype(dtype), SY_NONE, SY_NONE, SY_NONE, SY_NONE, copy[1]);
}

static sy_term play_copy(sy_player *p, const sy_term *a) {
  return SY_PLAY(p, "copy_", SY_PLAY(p, "empty_like", a[0]), a[1]);
}

// The parameters that end the schema of every factory.
#define TENSOR_OPTIONS "ScalarType? dtype, Layout? layout, Device? device, unused bool? pin_memory"

const sy_engine_row sy_factory_rows[] = {
    {"empty.memory_format", "int[] size, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_make, .variant = EMPTY},
    {"zeros", "int[] size, " TENSOR_OPTIONS, play_make, .variant = ZEROS},
    {"ones", "int[] size, " TENSOR_OPTIONS, play_make, .variant = ONES},
    {"full", "int[] size, Scalar fill_value, " TENSOR_OPTIONS, play_make, .variant = FULL},
    {"rand", "int[] size, " TENSOR_OPTIONS, play_make, .variant = UNIFORM},
    {"randn", "int[] size, " TENSOR_OPTIONS, play_make, .variant = NORMAL},
    {"new_empty", "Tensor self, int[] size, " TENSOR_OPTIONS, play_new, .variant = EMPTY},
    {"new_zeros", "Tensor self, int[] size, " TENSOR_OPTIONS, play_new, .variant = ZEROS},
    {"new_ones", "Tensor self, int[] size, " TENSOR_OPTIONS, play_new, .variant = ONES},
    {"new_full", "Tensor self, int[] size, Scalar fill_value, " TENSOR_OPTIONS, play_new, .variant = FULL},
    {"empty_like", "Tensor self, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_like, .variant = EMPTY},
    {"zeros_like", "Tensor self, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_like, .variant = ZEROS},
    {"ones_like", "Tensor self, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_like, .variant = ONES},
    {"full_like", "Tensor self, Scalar fill_value, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_like,
     .variant = FULL},
    {"rand_like", "Tensor self, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_like, .variant = UNIFORM},
    {"randn_like", "Tensor self, " TENSOR_OPTIONS ", MemoryFormat? memory_format", play_like, .variant = NORMAL},
    {"fill.Scalar fill.Tensor", "Tensor self, Tensor|Scalar value", play_like, .variant = FULL},
    {"scalar_tensor", "Scalar s, " TENSOR_OPTIONS, play_scalar, .variant = FULL},
    {"arange", "Scalar end, " TENSOR_OPTIONS, play_arange, .variant = 1},
    {"arange.start", "Scalar start, Scalar end, " TENSOR_OPTIONS, play_arange, .variant = 2},
    {"arange.start_step", "Scalar start, Scalar end, Scalar step, " TENSOR_OPTIONS, play_arange, .variant = 3},
    {"linspace", "Scalar start, Scalar end, int steps, " TENSOR_OPTIONS, .play = play_linspace},
    {"logspace", "Scalar start, Scalar end, int steps, float base, " TENSOR_OPTIONS, .play = play_logspace},
    {"eye", "int n, " TENSOR_OPTIONS, play_eye, .variant = 1},
    {"eye.m", "int n, int m, " TENSOR_OPTIONS, play_eye, .variant = 2},
    {"randint", "int high, int[] size, " TENSOR_OPTIONS, play_randint, .variant = false},
    {"randint.low", "int low, int high, int[] size, " TENSOR_OPTIONS, play_randint, .variant = true},
    {"contiguous", "Tensor self, MemoryFormat memory_format", .play = play_contiguous},
    {"to.dtype", "Tensor self, ScalarType dtype, unused bool non_blocking, bool copy, MemoryFormat? memory_format",
     play_to, .variant = 3},
    {"to.other", "Tensor self, Tensor other, unused bool non_blocking, bool copy, MemoryFormat? memory_format", play_to,
     .variant = 3},
    {"to.device",
     "Tensor self, Device device, ScalarType dtype, unused bool non_blocking, bool copy, MemoryFormat? memory_format",
     play_to, .variant = 4},
    {"to.dtype_layout",
     "Tensor self, " TENSOR_OPTIONS ", unused bool non_blocking, bool copy, MemoryFormat? memory_format", play_to,
     .variant = 6},
    {"type_as", "Tensor self, Tensor other", play_to, .variant = 3},
    {"copy", "Tensor self, Tensor|Scalar src, unused bool non_blocking", .play = play_copy},
    {"lift_fresh_copy", "Tensor self", sy_play_other, .other = "clone"},
    {0},
};
