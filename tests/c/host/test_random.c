// Seeded random programs against XLA. Every value is a small whole number, so all arithmetic is exact in every type
// and order, and the results must be equal. `test_random FIRST COUNT` runs other seeds.
#include <stdlib.h>

#include "check.h"
#include "ir/core/control.h"
#include "regions.h"
#include "trial.h"

// Operands are at most SMALL. Sums of up to MOST_ELEMENTS of their products are exact in f32.
enum { OPS = 60, SMALL = 11, MOST_ELEMENTS = 100000, MOST_RANK = 5 };
enum { REGION_OPS = 6, MOST_CARRIED = 3, MOST_BRANCHES = 3, MOST_OPERANDS = 256, DEEPEST = 2 };

static trial t;
static sy_node *pool[6 * OPS];
static bool is_large[6 * OPS], is_used[6 * OPS];
static int npool, first_visible;
static int64_t longest;

// The loop or choice whose regions are being built.
typedef struct scope {
  struct scope *outer;
  sy_func *regions[MOST_BRANCHES];
  int nregions, current, nargs, depth;
  sy_node *args[MOST_OPERANDS];
} scope;

static scope *inside;

static sy_func *here(void) { return inside ? inside->regions[inside->current] : t.func; }

static sy_node *pass_in(scope *s, sy_node *x) {
  s->args[s->nargs++] = x;
  for (int i = 0; i < s->nregions; i++) {
    sy_node *parameter = sy_parameter(s->regions[i], &x->type);
    if (i == s->current) x = parameter;
  }
  return x;
}

// A node of the main function, as the current region sees it.
static sy_node *captured(scope *s, sy_node *x) { return s ? pass_in(s, captured(s->outer, x)) : x; }

static bool one_in(int64_t n) { return random_in(1, n) == 1; }

static sy_dtype any_dtype(void) {
  static const sy_dtype dtypes[] = {SY_F32, SY_F32, SY_F32, SY_BF16, SY_BF16, SY_F16, SY_F64, SY_I32, SY_I64, SY_I8};
  return dtypes[random_in(0, SY_COUNT(dtypes) - 1)];
}

static sy_dtype summing_dtype(sy_dtype dtype) { return dtype == SY_I8 ? SY_I32 : sy_compute_dtype(dtype); }

static sy_node *remember(sy_node *x, bool large) {
  if (sy_type_count(&x->type) > MOST_ELEMENTS || x->type.rank > MOST_RANK) return x;
  is_large[npool] = large;
  is_used[npool] = false;
  return pool[npool++] = x;
}

static sy_node *input_in(sy_dtype dtype, sy_ints dims, int64_t low, int64_t high) {
  return captured(inside, trial_input(&t, dtype, dims, low, high, 1));
}

static sy_node *input(sy_dtype dtype, sy_ints dims) { return input_in(dtype, dims, -SMALL, SMALL); }

static sy_node *take(int64_t i) {
  is_used[i] = true;
  return is_large[i] ? sy_binary(SY_OP_REMAINDER, pool[i], sy_like(pool[i], SMALL)) : pool[i];
}

static void shuffle(int count, int64_t *order) {
  for (int i = 0; i < count; i++) {
    int64_t other = random_in(0, i);
    order[i] = i;
    order[i] = order[other];
    order[other] = i;
  }
}

static sy_node *any_node(void) {
  if (npool == first_visible || one_in(8)) {
    int64_t dims[MOST_RANK], room = MOST_ELEMENTS;
    int rank = (int)random_in(1, 4);
    for (int d = 0; d < rank; d++) room /= dims[d] = sy_min64(room, random_in(1, one_in(3) ? longest : 6));
    if (one_in(30)) dims[0] = 0;
    remember(input(any_dtype(), (sy_ints){rank, dims}), false);
  }
  return take(random_in(one_in(4) ? first_visible : sy_max64(first_visible, npool - 2), npool - 1));
}

// An array of the given type, seen through a random chain of views.
static sy_node *partner(sy_dtype dtype, sy_ints dims) {
  int64_t count = sy_product(dims.n, dims.v), order[SY_MAX_RANK], sizes[SY_MAX_RANK];
  for (int i = npool - 1; i >= first_visible; i--) {
    if (!is_large[i] && sy_type_count(&pool[i]->type) == count && one_in(3)) {
      return sy_convert(sy_reshape(pool[i], dims), dtype);
    }
  }
  if (dims.n && one_in(10)) {
    sy_node *counter = sy_iota(here(), SY_I32, dims, (int)random_in(0, dims.n - 1));
    return sy_convert(sy_binary(SY_OP_REMAINDER, counter, sy_like(counter, SMALL)), dtype);
  }
  shuffle(dims.n, order);
  int rank = one_in(2) ? dims.n : (int)random_in(0, dims.n);
  for (int d = 0; d < rank; d++) sizes[d] = dims.v[order[d]];
  return sy_convert(
      sy_broadcast(input(one_in(3) ? any_dtype() : dtype, (sy_ints){rank, sizes}), dims, (sy_ints){rank, order}),
      dtype);
}

static sy_node *like(const sy_node *x) { return partner(x->type.dtype, sy_dims(x)); }

static void pointwise(sy_node *x) {
  static const sy_op ops[] = {SY_OP_ADD, SY_OP_SUBTRACT, SY_OP_MULTIPLY, SY_OP_MAXIMUM, SY_OP_MINIMUM};
  int64_t which = random_in(0, SY_COUNT(ops) - 1);
  sy_node *other = like(x);
  if (one_in(5)) {
    remember(sy_select(sy_compare((sy_direction)random_in(SY_EQ, SY_GE), x, other), sy_unary(SY_OP_NEGATE, x), other),
             false);
  } else {
    remember(sy_binary(ops[which], x, other), which < 3);
  }
}

// Integer ops on bits spread over the whole of a signed or unsigned type, brought back to a small number.
static void bits(sy_node *x) {
  static const sy_dtype dtypes[] = {SY_U8, SY_U16, SY_U32, SY_U64, SY_I16, SY_I64};
  static const sy_op ops[] = {SY_OP_XOR,
                              SY_OP_AND,
                              SY_OP_OR,
                              SY_OP_SUBTRACT,
                              SY_OP_MULTIPLY,
                              SY_OP_DIVIDE,
                              SY_OP_MAXIMUM,
                              SY_OP_MINIMUM,
                              SY_OP_SHIFT_LEFT,
                              SY_OP_SHIFT_RIGHT_LOGICAL,
                              SY_OP_SHIFT_RIGHT_ARITHMETIC};
  sy_dtype dtype = dtypes[random_in(0, SY_COUNT(dtypes) - 1)];
  sy_node *y = sy_convert(sy_convert(x, SY_I32), dtype);
  y = sy_mul(y,
             sy_splat_int(here(), dtype, SY_NO_INTS, INT64_C(0x1E3779B97F4A7C15) >> (64 - 8 * sy_dtype_bytes(dtype))));
  for (int i = 0; i < 2; i++) {
    sy_op op = ops[random_in(0, SY_COUNT(ops) - 1)];
    y = sy_binary(op, y, sy_convert(partner(SY_I32, sy_dims(x)), dtype));
  }
  remember(sy_convert(sy_binary(SY_OP_REMAINDER, y, sy_like(y, SMALL)), x->type.dtype), false);
}

static void convert(sy_node *x) { remember(sy_convert(x, any_dtype()), false); }

static void reshape(sy_node *x) {
  int64_t left = sy_type_count(&x->type), dims[MOST_RANK];
  int rank = 0;
  for (int tries = 0; tries < 6 && rank < MOST_RANK - 1; tries++) {
    int64_t size = random_in(1, 12);
    if (left % size == 0) left /= dims[rank++] = size;
  }
  dims[rank++] = left;
  int64_t swapped = random_in(0, rank - 1);
  dims[rank - 1] = dims[swapped];
  dims[swapped] = left;
  remember(sy_reshape(x, (sy_ints){rank, dims}), false);
}

static sy_node *shuffled(sy_node *x) {
  int64_t order[SY_MAX_RANK];
  shuffle(x->type.rank, order);
  return sy_transpose(x, (sy_ints){x->type.rank, order});
}

static void transpose(sy_node *x) { remember(shuffled(x), false); }

static void broadcast(sy_node *x) {
  int64_t order[SY_MAX_RANK], dims[SY_MAX_RANK];
  int rank = x->type.rank;
  shuffle(rank + 1, order);
  for (int d = 0; d <= rank; d++) dims[order[d]] = d < rank && x->type.dims[d] != 1 ? x->type.dims[d] : random_in(1, 4);
  remember(sy_broadcast(x, (sy_ints){rank + 1, dims}, (sy_ints){rank, order}), false);
}

static void slice(sy_node *x) {
  int64_t start[MOST_RANK], limit[MOST_RANK], steps[MOST_RANK];
  int rank = x->type.rank;
  for (int d = 0; d < rank; d++) {
    start[d] = one_in(2) ? random_in(0, x->type.dims[d] / 2) : 0;
    limit[d] = x->type.dims[d] - (one_in(2) ? random_in(0, x->type.dims[d] / 3) : 0);
    steps[d] = one_in(3) ? random_in(1, 4) : 1;
  }
  remember(sy_slice(x, (sy_ints){rank, start}, (sy_ints){rank, limit}, (sy_ints){rank, steps}), false);
}

static sy_ints some_dims(const sy_node *x, int64_t *dims) {
  int count = 0;
  for (int d = 0; d < x->type.rank; d++) {
    if (one_in(2)) dims[count++] = d;
  }
  return (sy_ints){count, dims};
}

static void reverse(sy_node *x) { remember(sy_reverse(x, some_dims(x, (int64_t[MOST_RANK]){0})), false); }

static void pad(sy_node *x) {
  int64_t low[MOST_RANK], high[MOST_RANK], interior[MOST_RANK];
  int rank = x->type.rank;
  for (int d = 0; d < rank; d++) {
    low[d] = one_in(2) ? random_in(-x->type.dims[d] / 2, 3) : 0;
    high[d] = one_in(2) ? random_in(-x->type.dims[d] / 2, 3) : 0;
    interior[d] = one_in(6) ? random_in(1, 2) : 0;
  }
  sy_node *filler = input(x->type.dtype, SY_NO_INTS);
  remember(sy_pad(x, filler, (sy_ints){rank, low}, (sy_ints){rank, high}, (sy_ints){rank, interior}), false);
}

static void concatenate(sy_node *x) {
  if (x->type.rank == 0) return;
  int dim = (int)random_in(0, x->type.rank - 1), count = (int)random_in(2, 3);
  sy_node *parts[] = {x, x, x};
  for (int i = (int)random_in(0, 1); i < count; i += 2) {
    sy_type type = x->type;
    if (one_in(2)) type.dims[dim] = random_in(0, 4);
    parts[i] = partner(type.dtype, (sy_ints){type.rank, type.dims});
  }
  remember(sy_concatenate(count, parts, dim), false);
}

// XLA's simplifier clamps wrongly when it merges two dynamic slices, so only a parameter's starts stray.
static sy_ints window_in(const sy_node *x, int64_t *sizes, sy_node **starts) {
  for (int d = 0; d < x->type.rank; d++) {
    int64_t size = x->type.dims[d];
    sizes[d] = one_in(2) || size == 0 ? size : random_in(1, size);
    if (!starts) continue;
    int64_t low = x->op == SY_OP_PARAMETER ? -1 : 0, high = low ? size : size - sizes[d];
    starts[d] = one_in(2) ? input_in(SY_I32, SY_NO_INTS, low, high)
                          : sy_splat_int(here(), SY_I32, SY_NO_INTS, random_in(low, high));
  }
  return (sy_ints){x->type.rank, sizes};
}

static void dynamic_slice(sy_node *x) {
  sy_node *starts[MOST_RANK];
  int64_t sizes[MOST_RANK];
  sy_ints window = window_in(x, sizes, starts);
  sy_node *y = sy_dynamic_slice(x, starts, window);
  // A slice whose starts may stray is kept from being merged with a later one.
  remember(x->op == SY_OP_PARAMETER ? sy_unary(SY_OP_NEGATE, y) : y, false);
}

static void dynamic_update(sy_node *x) {
  sy_node *starts[MOST_RANK];
  int64_t sizes[MOST_RANK];
  sy_ints window = window_in(x, sizes, starts);
  sy_node *update = partner(x->type.dtype, window);
  if (one_in(2)) {
    sy_node *old =
        sy_dynamic_slice(one_in(2) ? x : sy_reverse(x, some_dims(x, (int64_t[MOST_RANK]){0})), starts, window);
    update = sy_binary(SY_OP_MAXIMUM, update, old);
  }
  remember(sy_dynamic_update_slice(x, update, starts), false);
}

static const sy_func *any_larger_region(sy_dtype dtype) {
  return one_in(4) ? branching_larger_region(t.module, dtype) : larger_region(t.module, dtype);
}

// Gathers windows, and scatters others back by the same indices.
static void gather_and_scatter(sy_node *x) {
  int rank = x->type.rank;
  if (rank == 0 || sy_type_count(&x->type) == 0) return;
  int64_t sizes[MOST_RANK], map[MOST_RANK], collapsed[MOST_RANK], window[MOST_RANK];
  sy_ints slice_sizes = window_in(x, sizes, NULL);
  shuffle(rank, map);
  int components = (int)random_in(1, sy_min64(rank, 2)), vector_dim = (int)random_in(0, 2);
  sizes[map[0]] = one_in(3) ? sizes[map[0]] : 1;
  sy_indexing indexing = {{0, window}, {0, collapsed}, {components, map}, vector_dim};
  int64_t first = random_in(0, 2);
  for (int d = 0; d < rank; d++) {
    if (sizes[d] == 1 && !one_in(3)) {
      collapsed[indexing.collapsed_dims.n++] = d;
    } else {
      window[indexing.window_dims.n] = first + indexing.window_dims.n;
      indexing.window_dims.n++;
    }
  }
  int64_t index_dims[] = {2, 3, 2};
  index_dims[vector_dim] = components;
  sy_node *indices = input_in(one_in(2) ? SY_I32 : SY_I64, (sy_ints){3, index_dims}, -1, x->type.dims[map[0]]);
  sy_node *gathered = sy_gather(x, indices, &indexing, slice_sizes);
  if (one_in(2)) {
    remember(gathered, false);
    return;
  }
  bool adds = one_in(2);
  const sy_func *body = adds ? sy_combiner(t.module, SY_OP_ADD, x->type.dtype) : any_larger_region(x->type.dtype);
  remember(sy_scatter(x, indices, one_in(3) ? gathered : like(gathered), &indexing, body), adds);
}

static sy_node *scalar(sy_dtype dtype, double value) { return sy_splat(here(), dtype, SY_NO_INTS, value); }

// Picks a region, with its initial value, and widens x if it is to be summed.
static const sy_func *any_reducer(sy_node **x, sy_node **initial, bool *sums) {
  *sums = one_in(2);
  if (*sums) *x = sy_convert(*x, summing_dtype((*x)->type.dtype));
  sy_dtype dtype = (*x)->type.dtype;
  *initial = scalar(dtype, *sums ? 0 : -SMALL);
  if (!*sums && one_in(2)) return any_larger_region(dtype);
  return sy_combiner(t.module, *sums ? SY_OP_ADD : SY_OP_MAXIMUM, dtype);
}

static void reduce(sy_node *x) {
  sy_node *initial;
  bool sums;
  const sy_func *body = any_reducer(&x, &initial, &sums);
  remember(sy_reduce(1, &x, &initial, some_dims(x, (int64_t[MOST_RANK]){0}), body), sums);
}

static void argmax(sy_node *x) {
  if (x->type.rank == 0) return;
  int dim = (int)random_in(0, x->type.rank - 1);
  sy_node *operands[] = {x, sy_iota(here(), SY_I32, sy_dims(x), dim)};
  sy_node *initial[] = {scalar(x->type.dtype, -SMALL), scalar(SY_I32, 0)};
  sy_node *both = sy_reduce(2, operands, initial, SY_INTS(dim), argmax_region(t.module, x->type.dtype));
  remember(both->results[0], false);
  remember(both->results[1], true);
}

static void reduce_window(sy_node *x) {
  int rank = x->type.rank;
  if (rank == 0 || sy_type_count(&x->type) == 0) return;
  int64_t sizes[MOST_RANK], steps[MOST_RANK], padding[2 * MOST_RANK] = {0}, bases[MOST_RANK], dilations[MOST_RANK];
  int64_t scanned = one_in(2) ? random_in(0, rank - 1) : -1;
  for (int64_t d = 0; d < rank; d++) {
    sizes[d] = steps[d] = bases[d] = dilations[d] = 1;
    if (d == scanned) padding[2 * d + random_in(0, 1)] = (sizes[d] = x->type.dims[d]) - 1;
    if (scanned >= 0 || one_in(2)) continue;
    sizes[d] = random_in(1, 3);
    steps[d] = random_in(1, 2);
    bases[d] += one_in(6);
    dilations[d] += one_in(6);
    padding[2 * d] = random_in(0, 2);
    padding[2 * d + 1] = random_in(0, 2);
  }
  sy_node *initial;
  bool sums;
  const sy_func *body = any_reducer(&x, &initial, &sums);
  sy_window window = {{rank, steps}, {2 * rank, padding}, {rank, bases}, {rank, dilations}};
  remember(sy_reduce_window(x, initial, (sy_ints){rank, sizes}, &window, body), sums);
}

static void sort(sy_node *x) {
  if (x->type.rank == 0) return;
  int dim = (int)random_in(0, x->type.rank - 1);
  sy_direction direction = one_in(2) ? SY_LT : SY_GT;
  sy_node *operands[] = {x, sy_iota(here(), SY_I32, sy_dims(x), dim)};
  sy_node *both = sy_sort(2, operands, dim, order_region(t.module, x->type.dtype, direction, one_in(2)));
  remember(both->results[0], false);
  remember(both->results[1], true);
}

static void remember_product(sy_node *product) {
  if (sy_type_count(&product->type) > MOST_ELEMENTS) return;
  if (one_in(2)) product = sy_add(product, like(product));
  if (one_in(2)) product = sy_binary(SY_OP_MAXIMUM, product, like(product));
  remember(product, true);
}

static void dot(sy_node *x) {
  int rank = x->type.rank;
  int64_t order[MOST_RANK], places[MOST_RANK + 1], sizes[MOST_RANK + 1];
  int nbatch = (int)random_in(0, rank / 2), ncontracted = (int)random_in(nbatch < rank, sy_min64(2, rank - nbatch));
  int shared = nbatch + ncontracted;
  shuffle(rank, order);
  shuffle(shared + 1, places);
  for (int d = 0; d <= shared; d++)
    sizes[places[d]] = d < shared ? x->type.dims[order[d]] : random_in(1, one_in(2) ? 5 : 40);
  sy_dot_dims dims = {{nbatch, order}, {nbatch, places}, {ncontracted, order + nbatch}, {ncontracted, places + nbatch}};
  sy_node *other = partner(x->type.dtype, (sy_ints){shared + 1, sizes});
  remember_product(sy_dot(x, other, &dims, summing_dtype(x->type.dtype), SY_PRECISION_HIGHEST));
}

static void convolution(sy_node *x) {
  int rank = x->type.rank, spatial = rank - 2;
  if (spatial < 1 || spatial > MOST_RANK - 2 || sy_type_count(&x->type) == 0) return;
  int64_t in[MOST_RANK], kernel[MOST_RANK], out[MOST_RANK], sizes[MOST_RANK];
  int64_t steps[MOST_RANK], padding[2 * MOST_RANK], bases[MOST_RANK], dilations[MOST_RANK];
  shuffle(rank, in);
  shuffle(rank, kernel);
  shuffle(rank, out);
  int64_t channels = x->type.dims[in[1]], groups = channels % 2 == 0 && one_in(2) ? 2 : 1;
  sizes[kernel[0]] = groups * random_in(1, one_in(2) ? 3 : 24);
  bool by_batch = groups == 1 && x->type.dims[in[0]] % 2 == 0 && one_in(2);
  if (by_batch) sizes[kernel[0]] *= 2;
  sizes[kernel[1]] = channels / groups;
  for (int64_t d = 0; d < spatial; d++) {
    int64_t taps = sizes[kernel[2 + d]] = random_in(1, 3);
    steps[d] = random_in(1, 2);
    bases[d] = 1 + one_in(5);
    dilations[d] = 1 + one_in(5);
    padding[2 * d] = random_in(0, 2);
    padding[2 * d + 1] = sy_max64(random_in(0, 1), (taps - 1) * dilations[d] + 1 - x->type.dims[in[2 + d]]);
  }
  sy_conv_dims dims = {{rank, in}, {rank, kernel}, {rank, out}, groups};
  sy_window window = {{spatial, steps}, {2 * spatial, padding}, {spatial, bases}, {spatial, dilations}};
  sy_node *weight = partner(x->type.dtype, (sy_ints){rank, sizes});
  sy_node key = *sy_convolution(x, weight, &dims, &window, summing_dtype(x->type.dtype), SY_PRECISION_HIGHEST);
  key.attrs[SY_CONV_BATCH_GROUPS] = SY_INTS(1 + by_batch);
  remember_product(sy_intern(here(), &key));
}

static void any_op(sy_node *x);
static void control_flow(sy_node *x);

// One of the region's nodes with that type, most often the latest.
static sy_node *outcome(const sy_node *model) {
  int found = first_visible;
  while (!sy_type_equal(&pool[found]->type, &model->type)) found++;
  for (int i = found + 1; i < npool; i++) {
    if (sy_type_equal(&pool[i]->type, &model->type) && !one_in(4)) found = i;
  }
  return take(found);
}

// Random ops on the region's first parameters, many of which keep their types.
static void fill_region(scope *s, int region, int count, sy_node **results) {
  static void (*const updates[])(sy_node *) = {pointwise, dynamic_update, dynamic_update, gather_and_scatter,
                                               control_flow};
  int outer_first = first_visible;
  s->current = region;
  inside = s;
  first_visible = npool;
  for (int i = 0; i < count; i++) remember(here()->params[i], false);
  for (int64_t left = random_in(0, REGION_OPS); left > 0; left--) {
    if (one_in(2)) {
      any_op(any_node());
    } else {
      sy_node *x = outcome(here()->params[random_in(0, count - 1)]);
      updates[random_in(0, SY_COUNT(updates) - 1)](x);
    }
  }
  for (int i = 0; i < count; i++) results[i] = outcome(here()->params[i]);
  npool = first_visible;
  first_visible = outer_first;
  inside = s->outer;
}

// After the carried values comes the number of turns that are left.
static sy_node *loop(scope *s, int count) {
  sy_func *condition = s->regions[SY_WHILE_CONDITION], *body = s->regions[SY_WHILE_BODY];
  pass_in(s, input_in(SY_I32, SY_NO_INTS, 0, 3));
  sy_node *results[MOST_OPERANDS];
  fill_region(s, SY_WHILE_BODY, count, results);
  for (int i = count; i < s->nargs; i++) results[i] = body->params[i];
  results[count] = sy_sub(results[count], sy_like(results[count], 1));
  sy_func_return(body, s->nargs, results);
  sy_node *left = condition->params[count];
  sy_func_return(condition, 1, (sy_node *[]){sy_compare(SY_GT, left, sy_like(left, 0))});
  return sy_while(s->nargs, s->args, condition, body);
}

static sy_node *choice(scope *s, int count) {
  sy_node *results[MOST_BRANCHES][MOST_CARRIED], *args[1 + MOST_OPERANDS];
  args[0] = input_in(SY_I32, SY_NO_INTS, -1, s->nregions);
  for (int i = 0; i < s->nregions; i++) fill_region(s, i, count, results[i]);
  for (int i = 0; i < s->nregions; i++) sy_func_return(s->regions[i], count, results[i]);
  for (int i = 0; i < s->nargs; i++) args[1 + i] = s->args[i];
  return sy_case(1 + s->nargs, args, s->nregions, (const sy_func *const *)s->regions);
}

static void control_flow(sy_node *x) {
  bool loops = one_in(2);
  scope s = {inside, .nregions = loops ? 2 : (int)random_in(1, MOST_BRANCHES), .depth = inside ? inside->depth + 1 : 1};
  if (s.depth > DEEPEST) return;
  for (int i = 0; i < s.nregions; i++) s.regions[i] = sy_func_create(t.module);
  int count = (int)random_in(1, MOST_CARRIED);
  for (int i = 0; i < count; i++) pass_in(&s, i == 0 ? x : one_in(2) ? like(x) : any_node());
  sy_node *node = loops ? loop(&s, count) : choice(&s, count);
  for (int i = 0; i < count; i++) remember(node->results[i], false);
}

static void any_op(sy_node *x) {
  static void (*const ops[])(sy_node *) = {
      pointwise,      pointwise,          pointwise,    convert, reshape,       reshape,     transpose,
      transpose,      broadcast,          slice,        reverse, pad,           concatenate, dynamic_slice,
      dynamic_update, gather_and_scatter, reduce,       argmax,  reduce_window, sort,        dot,
      convolution,    control_flow,       control_flow, bits};
  ops[random_in(0, SY_COUNT(ops) - 1)](x);
}

// Returns the node, sometimes narrowed or transposed, and donates a parameter of its type if there is one.
static void output(sy_node *x, bool *donated) {
  if (x->type.dtype == SY_F32 && one_in(3)) x = sy_convert(x, SY_BF16);
  if (one_in(4)) x = shuffled(x);
  int i = 0;
  while (i < t.ninputs && (donated[i] || !sy_type_equal(&t.func->params[i]->type, &x->type))) i++;
  donated[i] = true;
  trial_output(&t, x, i < t.ninputs ? t.func->params[i] : NULL);
  donated[t.ninputs] = false;
}

static int64_t first_seed = 0, seeds = 8;

static void random_programs_agree(void) {
  for (int64_t seed = first_seed; seed < first_seed + seeds; seed++) {
    random_seed((uint64_t)seed);
    trial_open(&t);
    npool = 0;
    longest = seed % 2 ? 12 : 300;
    for (int i = 0; i < OPS && t.ninputs < TRIAL_ARRAYS / 2; i++) any_op(any_node());
    bool donated[TRIAL_ARRAYS + 1] = {0};
    for (int i = 0; i < npool; i++) {
      if (!is_used[i] || one_in(8)) output(pool[i], donated);
    }
    if (!CHECK(trial_agrees(&t, 0))) fprintf(stderr, "with seed %ld\n", (long)seed);
  }
}

int main(int argc, char **argv) {
  if (argc == 3) {
    first_seed = strtol(argv[1], NULL, 10);
    seeds = strtol(argv[2], NULL, 10);
  }
  RUN(random_programs_agree);
  return check_summary();
}
