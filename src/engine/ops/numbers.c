// Python's arithmetic on sizes, the export's assertions, and taking tuples apart.
#include <math.h>

#include "engine/ops/player.h"

enum { ADD, SUB, MUL, TRUEDIV, FLOORDIV, MOD, POW, AND, OR, LSHIFT, RSHIFT, MIN, MAX };

static bool whole_power(int64_t base, int64_t exponent, int64_t *out) {
  for (*out = 1; exponent; exponent /= 2) {
    if (exponent % 2 && __builtin_mul_overflow(*out, base, out)) return false;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return false;
  }
  return true;
}

// Returns false if the result is undefined or does not fit.
static bool on_wholes(int op, int64_t x, int64_t y, int64_t *out) {
  switch (op) {
  case ADD: return !__builtin_add_overflow(x, y, out);
  case SUB: return !__builtin_sub_overflow(x, y, out);
  case MUL: return !__builtin_mul_overflow(x, y, out);
  case POW: return whole_power(x, y, out);
  case AND: *out = x & y; return true;
  case OR: *out = x | y; return true;
  case LSHIFT: return y >= 0 && y < 63 && !__builtin_mul_overflow(x, INT64_C(1) << y, out);
  case RSHIFT: *out = x >> sy_min64(sy_max64(y, 0), 63); return y >= 0;
  case MIN: *out = sy_min64(x, y); return true;
  case MAX: *out = sy_max64(x, y); return true;
  default: break;
  }
  if (y == 0 || (x == INT64_MIN && y == -1)) return false;
  bool rounded_up = x % y != 0 && (x < 0) != (y < 0);
  *out = op == MOD ? x % y + (rounded_up ? y : 0) : x / y - rounded_up;
  return true;
}

static bool on_reals(int op, double x, double y, double *out) {
  double rest = fmod(x, y);
  if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
  switch (op) {
  case ADD: *out = x + y; return true;
  case SUB: *out = x - y; return true;
  case MUL: *out = x * y; return true;
  case POW: *out = pow(x, y); return true;
  case MIN: *out = fmin(x, y); return true;
  case MAX: *out = fmax(x, y); return true;
  case TRUEDIV: *out = x / y; return y != 0;
  case FLOORDIV: *out = round((x - rest) / y); return y != 0;
  case MOD: *out = rest; return y != 0;
  default: return false;
  }
}

static sy_term combine(sy_player *p, int op, const sy_term *x, const sy_term *y) {
  bool whole = sy_is_whole(x) && sy_is_whole(y) && op != TRUEDIV && !(op == POW && sy_whole(y) < 0);
  sy_term z = whole ? sy_term_int(0) : sy_term_real(0);
  bool defined = whole ? on_wholes(op, sy_whole(x), sy_whole(y), &z.number.integer)
                       : on_reals(op, sy_real_of(x), sy_real_of(y), &z.number.real);
  SY_REQUIRE(p, defined, "its result for %g and %g is undefined or too large", sy_real_of(x), sy_real_of(y));
  if ((op == AND || op == OR) && x->number.dtype == y->number.dtype) z.number.dtype = x->number.dtype;
  return z;
}

static sy_term play_binary(sy_player *p, const sy_term *a) { return combine(p, p->row->variant, &a[0], &a[1]); }

static sy_term play_sum(sy_player *p, const sy_term *a) {
  sy_term sum = sy_term_int(0);
  for (int i = 0; i < a[0].count && !p->error; i++) sum = combine(p, ADD, &sum, &a[0].items[i]);
  return sum;
}

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

static sy_term play_compare(sy_player *p, const sy_term *a) {
  double x = sy_real_of(&a[0]), y = sy_real_of(&a[1]);
  int order = x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;
  if (sy_is_whole(&a[0]) && sy_is_whole(&a[1]) && sy_whole(&a[0]) != sy_whole(&a[1]))
    order = sy_whole(&a[0]) < sy_whole(&a[1]) ? LESS : GREATER;
  return sy_term_bool(order & p->row->variant);
}

enum { NEG, POS, ABS, SQRT, TO_FLOAT, NOT };

static sy_term play_unary(sy_player *p, const sy_term *a) {
  int op = p->row->variant;
  double x = sy_real_of(&a[0]);
  if (op == NOT) return sy_term_bool(x == 0);
  if (op == SQRT || op == TO_FLOAT) return sy_term_real(op == SQRT ? sqrt(x) : x);
  sy_term sign = sy_term_int(op == NEG || (op == ABS && x < 0) ? -1 : 1);
  return combine(p, MUL, &a[0], &sign);
}

enum { FLOOR, CEIL, TRUNC, ROUND };

static sy_term play_round(sy_player *p, const sy_term *a) {
  static double (*const roundings[])(double) = {floor, ceil, trunc, nearbyint};
  if (sy_is_whole(&a[0])) return sy_term_int(sy_whole(&a[0]));
  double x = roundings[p->row->variant](sy_real_of(&a[0]));
  SY_REQUIRE(p, fabs(x) < 0x1p63, "%g is too large for an integer", x);
  return sy_term_int((int64_t)x);
}

static sy_term play_choice(sy_player *p, const sy_term *a) {
  (void)p;
  return sy_whole(&a[0]) ? a[1] : a[2];
}

static sy_term play_getitem(sy_player *p, const sy_term *a) { return sy_item(p, a[0], sy_whole(&a[1])); }

static sy_term play_size(sy_player *p, const sy_term *a) {
  SY_REQUIRE(p, a[0].tensor.rank > 0, "the tensor has no dimensions");
  return sy_term_int(a[0].tensor.sizes[sy_dim(p, sy_whole(&a[1]), a[0].tensor.rank)]);
}

static sy_term play_numel(sy_player *p, const sy_term *a) {
  (void)p;
  return sy_term_int(sy_numel(&a[0].tensor));
}

static sy_term play_assert(sy_player *p, const sy_term *a) {
  if (sy_real_of(&a[0]) != 0) return SY_NONE;
  return sy_refuse(p, SY_OUT_OF_RANGE, "the inputs break an assumption of the export: %s", a[1].text);
}

// The variant says whether the number may be negative.
static sy_term play_constrain(sy_player *p, const sy_term *a) {
  SY_REQUIRE(p, sy_is_whole(&a[0]), "the size is not an integer");
  int64_t value = sy_whole(&a[0]), max = sy_whole_or(&a[2], INT64_MAX);
  int64_t min = sy_whole_or(&a[1], p->row->variant ? INT64_MIN : 0);
  if (value >= min && value <= max) return SY_NONE;
  return sy_refuse(p, SY_OUT_OF_RANGE,
                   "the inputs break an assumption of the export: %" PRId64 " is not in [%" PRId64 ", %" PRId64 "]",
                   value, min, max);
}

static sy_term play_nothing(sy_player *p, const sy_term *a) {
  (void)p;
  (void)a;
  return SY_NONE;
}

const sy_engine_row sy_number_rows[] = {
    {"py.add", "float a, float b", play_binary, .variant = ADD},
    {"py.sub", "float a, float b", play_binary, .variant = SUB},
    {"py.mul", "float a, float b", play_binary, .variant = MUL},
    {"py.truediv", "float a, float b", play_binary, .variant = TRUEDIV},
    {"py.floordiv", "float a, float b", play_binary, .variant = FLOORDIV},
    {"py.mod", "float a, float b", play_binary, .variant = MOD},
    {"py.pow", "float a, float b", play_binary, .variant = POW},
    {"py.and_", "int a, int b", play_binary, .variant = AND},
    {"py.or_", "int a, int b", play_binary, .variant = OR},
    {"py.lshift", "int a, int b", play_binary, .variant = LSHIFT},
    {"py.rshift", "int a, int b", play_binary, .variant = RSHIFT},
    {"py.sym_min", "float a, float b", play_binary, .variant = MIN},
    {"py.sym_max", "float a, float b", play_binary, .variant = MAX},
    {"py.sym_sum", "float[] terms", .play = play_sum},
    {"py.eq", "float a, float b", play_compare, .variant = EQUAL},
    {"py.ne", "float a, float b", play_compare, .variant = LESS | GREATER | UNORDERED},
    {"py.lt", "float a, float b", play_compare, .variant = LESS},
    {"py.le", "float a, float b", play_compare, .variant = LESS | EQUAL},
    {"py.gt", "float a, float b", play_compare, .variant = GREATER},
    {"py.ge", "float a, float b", play_compare, .variant = GREATER | EQUAL},
    {"py.neg", "float a", play_unary, .variant = NEG},
    {"py.pos", "float a", play_unary, .variant = POS},
    {"py.abs", "float a", play_unary, .variant = ABS},
    {"py.sqrt", "float a", play_unary, .variant = SQRT},
    {"py.sym_float", "float a", play_unary, .variant = TO_FLOAT},
    {"py.sym_not", "float a", play_unary, .variant = NOT},
    {"py.floor", "float a", play_round, .variant = FLOOR},
    {"py.ceil", "float a", play_round, .variant = CEIL},
    {"py.trunc py.sym_int", "float a", play_round, .variant = TRUNC},
    {"py.round", "float a", play_round, .variant = ROUND},
    {"py.sym_ite", "bool condition, float a, float b", .play = play_choice},
    {"py.getitem", "Tensor?[] items, int index", .play = play_getitem},
    {"sym_size.int", "Tensor self, int dim -> (int)", .play = play_size},
    {"sym_numel", "Tensor self -> (int)", .play = play_numel},
    {"_assert_scalar", "Scalar self, str assert_msg -> ()", .play = play_assert},
    {"sym_constrain_range_for_size", "Scalar size, int? min, int? max -> ()", play_constrain, .variant = false},
    {"sym_constrain_range", "Scalar size, int? min, int? max -> ()", play_constrain, .variant = true},
    {"_assert_tensor_metadata",
     "Tensor a, unused int[]? size, unused int[]? stride, unused ScalarType? dtype, Device? device, Layout? layout "
     "-> ()",
     .play = play_nothing},
    {0},
};
