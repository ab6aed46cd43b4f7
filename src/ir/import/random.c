// Random bits, by the two generators of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3". Keys,
// counters and results are laid out as XLA lays them out on a CPU, so the bits are the same.
#include <math.h>

#include "ir/algorithms/threefry.h"
#include "ir/core/composites.h"
#include "ir/import/import.h"

typedef struct generator {
  sy_node *key, *counter[2]; // ui64 scalars; the counter's low half is first, and Threefry has only that
} generator;

static sy_node *low_word(sy_node *x) { return sy_convert(x, SY_U32); }
static sy_node *high_word(sy_node *x) { return low_word(sy_shift_right(x, 32)); }

static sy_node *join_words(sy_node *low, sy_node *high) {
  return sy_or(sy_convert(low, SY_U64), sy_shift_left(sy_convert(high, SY_U64), 32));
}

// Runs Threefry on the next `count` values of the counter.
static void threefry(generator *g, int64_t count, sy_node *x[2]) {
  sy_node *counters = sy_add(g->counter[0], sy_iota(g->key->func, SY_U64, SY_INTS(count), 0));
  g->counter[0] = sy_add(g->counter[0], sy_like(g->key, (double)count));
  x[0] = low_word(counters);
  x[1] = high_word(counters);
  sy_threefry((sy_node *[]){low_word(g->key), high_word(g->key)}, x);
}

static void advance(sy_node *const counter[2], sy_node *by, sy_node *sum[2]) {
  sy_node *low = sy_add(counter[0], by);
  sum[1] = sy_add(counter[1], sy_convert(sy_compare(SY_LT, low, counter[0]), SY_U64));
  sum[0] = low;
}

// Runs Philox-4x32 with 10 rounds on the next `count` values of the counter.
static void philox(generator *g, int64_t count, sy_node *x[4]) {
  sy_node *keys[] = {low_word(g->key), high_word(g->key)}, *counters[2];
  advance(g->counter, sy_iota(g->key->func, SY_U64, SY_INTS(count), 0), counters);
  advance(g->counter, sy_like(g->key, (double)count), g->counter);
  for (int i = 0; i < 4; i++) x[i] = (i % 2 ? high_word : low_word)(counters[i / 2]);
  for (int round = 0; round < 10; round++) {
    sy_node *first = sy_mul(sy_convert(x[0], SY_U64), sy_like(g->key, 0xD2511F53));
    sy_node *second = sy_mul(sy_convert(x[2], SY_U64), sy_like(g->key, 0xCD9E8D57));
    x[0] = sy_xor(sy_xor(high_word(second), x[1]), keys[0]);
    x[1] = low_word(second);
    x[2] = sy_xor(sy_xor(high_word(first), x[3]), keys[1]);
    x[3] = low_word(first);
    keys[0] = sy_add(keys[0], sy_like(keys[0], 0x9E3779B9));
    keys[1] = sy_add(keys[1], sy_like(keys[1], 0xBB67AE85));
  }
}

// Views each part as [outer, steps, inner], takes a step of each in turn, and keeps the first `kept`.
static sy_node *interleave(int count, sy_node **parts, int64_t outer, int64_t steps, int64_t inner, int64_t kept) {
  for (int i = 0; i < count; i++) parts[i] = sy_reshape(parts[i], SY_INTS(outer, steps, 1, inner));
  sy_node *all = sy_reshape(sy_concatenate(count, parts, 2), SY_INTS(outer, steps * count, inner));
  return sy_slice(all, SY_INTS(0, 0, 0), SY_INTS(outer, kept, inner), SY_NO_INTS);
}

static sy_node *philox_bits(generator *g, sy_ints dims, bool wide) {
  int parts = wide ? 2 : 4;
  int64_t count = sy_product(dims.n, dims.v), steps = sy_ceil_div(count, parts);
  sy_node *x[4];
  philox(g, steps, x);
  if (wide) {
    x[0] = join_words(x[0], x[1]);
    x[1] = join_words(x[2], x[3]);
  }
  return sy_reshape(interleave(parts, x, 1, steps, 1, count), dims);
}

// The two words of a counter are neighbours along the first dimension of even size, or else along the longest.
static sy_node *threefry_bits(generator *g, sy_ints dims, bool wide) {
  sy_node *x[2];
  if (wide || !dims.n) {
    threefry(g, sy_product(dims.n, dims.v), x);
    return sy_reshape(wide ? join_words(x[0], x[1]) : x[0], dims);
  }
  int split = 0;
  for (int i = 1; i < dims.n && dims.v[split] % 2; i++) {
    if (dims.v[i] % 2 == 0 || dims.v[i] > dims.v[split]) split = i;
  }
  int64_t outer = sy_product(split, dims.v), inner = sy_product(dims.n - split - 1, dims.v + split + 1);
  int64_t steps = sy_ceil_div(dims.v[split], 2);
  threefry(g, outer * steps * inner, x);
  return sy_reshape(interleave(2, x, outer, steps, inner, dims.v[split]), dims);
}

static sy_node *element(sy_node *list, int64_t index) {
  return sy_reshape(sy_slice_along(list, 0, index, 1), SY_NO_INTS);
}

static void import_bit_generator(sy_site *site) {
  sy_span algorithm = sy_site_string(site, "rng_algorithm");
  bool is_threefry = sy_span_is(algorithm, "THREE_FRY");
  sy_node *state = site->args[0];
  int64_t length = state->type.rank == 1 && state->type.dtype == SY_U64 ? state->type.dims[0] : 0;
  sy_dtype dtype = sy_site_type(site, 1)->dtype;
  if (!SY_SITE_NEED(site, is_threefry || sy_span_is(algorithm, "PHILOX") || sy_span_is(algorithm, "DEFAULT"),
                    "unknown algorithm '%.*s'", SY_SHOW(algorithm)) ||
      !SY_SITE_NEED(site, length == 2 || (length == 3 && !is_threefry),
                    "the state must be two ui64, or three for Philox") ||
      !SY_SITE_NEED(site, sy_is_integer(dtype) || sy_is_float(dtype), "the result must be integers or floats")) {
    return;
  }
  // With a short state, the key is also the high half of Philox's counter.
  generator g = {element(state, 0), {element(state, 1), element(state, length == 3 ? 2 : 0)}};
  int bytes = sy_dtype_bytes(dtype);
  sy_node *bits = (is_threefry ? threefry_bits : philox_bits)(&g, sy_site_dims(site, 1), bytes == 8);
  site->results[1] = sy_bitcast(bytes < 4 ? sy_convert(bits, bytes == 1 ? SY_U8 : SY_U16) : bits, dtype);
  sy_node *next[] = {g.key, g.counter[0], g.counter[1]};
  for (int i = 0; i < 3; i++) next[i] = sy_reshape(next[i], SY_INTS(1));
  site->results[0] = sy_concatenate((int)length, next, 0);
}

// In [0, 1), with no more bits than `dtype` can hold.
static sy_node *unit_uniform(generator *g, sy_ints dims, sy_dtype dtype, int bits) {
  sy_node *x = sy_convert(sy_shift_right(threefry_bits(g, dims, true), 64 - bits), dtype);
  return sy_mul(x, sy_like(x, ldexp(1, -bits)));
}

static sy_node *fresh_key(sy_site *site) {
  sy_setting index = {"index", (double)++site->im->draws};
  sy_func *fixed = sy_func_create(site->im->module);
  sy_func_return(fixed, 1, (sy_node *[]){sy_splat(fixed, SY_U64, SY_NO_INTS, index.value)});
  sy_node key = {
      .op = SY_OP_COMPOSITE, .name = SY_COMPOSITE_RANDOM_KEY, .nsettings = 1, .settings = &index, .body = fixed};
  return sy_intern(site->func, &key);
}

static void import_rng(sy_site *site) {
  sy_ints dims = sy_site_dims(site, 0);
  sy_dtype dtype = sy_site_type(site, 0)->dtype, compute = sy_compute_dtype(dtype);
  sy_span distribution = sy_site_string(site, "rng_distribution");
  bool normal = sy_span_is(distribution, "NORMAL") && sy_is_float(dtype);
  if (!SY_SITE_NEED(site, normal || (sy_span_is(distribution, "UNIFORM") && !sy_is_complex(dtype)),
                    "the distribution must be uniform on real numbers or normal on floats")) {
    return;
  }
  sy_node *zero = sy_splat(site->func, SY_U64, SY_NO_INTS, 0);
  generator g = {fresh_key(site), {zero, zero}};
  if (!sy_is_float(dtype)) {
    sy_node *low = sy_convert(site->args[0], SY_U64), *range = sy_sub(sy_convert(site->args[1], SY_U64), low);
    site->results[0] = sy_convert(sy_add(low, sy_binary(SY_OP_REMAINDER, threefry_bits(&g, dims, true), range)), dtype);
    return;
  }
  sy_node *a = sy_convert(site->args[0], compute), *b = sy_convert(site->args[1], compute);
  int bits = sy_dtypes[compute].mantissa_bits;
  sy_node *u = unit_uniform(&g, dims, compute, bits);
  if (normal) { // Box and Muller
    sy_node *radius = sy_sqrt(sy_mul(sy_like(u, -2), sy_log(sy_sub(sy_like(u, 1), u))));
    sy_node *angle = sy_mul(unit_uniform(&g, dims, compute, bits), sy_like(u, 2 * M_PI));
    site->results[0] = sy_convert(sy_add(a, sy_mul(b, sy_mul(radius, sy_unary(SY_OP_COS, angle)))), dtype);
    return;
  }
  sy_node *x = sy_add(a, sy_mul(u, sy_sub(b, a)));
  x = sy_reduce_precision(x, sy_dtypes[compute].exponent_bits, sy_dtypes[dtype].mantissa_bits);
  site->results[0] = sy_convert(sy_select(sy_compare(SY_LT, x, b), x, a), dtype); // rounding may reach the open end
}

const sy_handler sy_random_handlers[] = {
    {"rng_bit_generator", import_bit_generator, 1, 2, 0, false},
    {"rng", import_rng, 3, 1, 0, false},
    {0},
};
