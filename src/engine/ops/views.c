// Ops that give other sizes, strides and an offset for the same cell.
#include "engine/ops/player.h"

typedef struct geometry {
  sy_list sizes, strides;
  int64_t offset;
} geometry;

static geometry geometry_of(const sy_term *x) {
  const sy_tensor *t = &x->tensor;
  return (geometry){sy_list_of(sy_sizes(t)), sy_list_of((sy_ints){t->rank, t->strides}), t->offset};
}

static void append(geometry *g, int64_t size, int64_t stride) {
  sy_push(&g->sizes, size);
  sy_push(&g->strides, stride);
}

// Drops the dimensions whose bits are set in `dims`.
static geometry without(const geometry *g, unsigned dims) {
  geometry rest = {.offset = g->offset};
  for (int d = 0; d < g->sizes.n; d++) {
    if (!(dims >> d & 1)) append(&rest, g->sizes.v[d], g->strides.v[d]);
  }
  return rest;
}

static sy_term view(sy_player *p, const sy_term *x, const geometry *g) {
  return sy_view_of(p, x, SY_VIEW(g->sizes), SY_VIEW(g->strides), g->offset);
}

static sy_term play_alias(sy_player *p, const sy_term *a) {
  (void)p;
  return a[0];
}

// Each run of dimensions that is contiguous in itself must be matched by a run of the new sizes.
static bool find_strides(const sy_tensor *x, geometry *g) {
  int left = g->sizes.n;
  for (int d = x->rank - 1; d >= 0;) {
    int64_t stride = x->strides[d], count = x->sizes[d--], taken = 1;
    if (count == 1) continue;
    while (d >= 0 && (x->sizes[d] == 1 || x->strides[d] == count * stride)) count *= x->sizes[d--];
    while (left > 0 && (taken < count || g->sizes.v[left - 1] == 1)) {
      g->strides.v[--left] = taken * stride;
      taken *= g->sizes.v[left];
      if (taken > count) return false;
    }
  }
  return true;
}

// Where PyTorch has a view and an engine has a copy, a write to either would not reach the other.
static sy_term in_place_of_view(sy_player *p, const sy_term *base, sy_term copy) {
  if (p->error) return copy;
  uintptr_t address = sy_cell_address(base->tensor.cell);
  sy_error *error = sy_map_put(&p->copied, &address, sizeof address, base->tensor.cell);
  copy.guard = SY_COPIED_VIEW;
  return error ? sy_refuse_for(p, error) : copy;
}

enum { MAY_COPY, MUST_VIEW };

// Strides here may differ from those that the export saw, so even a view may have to be a copy.
static sy_term reshape(sy_player *p, const sy_term *x, sy_list sizes, int need) {
  int open = -1;
  for (int d = 0; d < sizes.n && open < 0; d++) open = sizes.v[d] == -1 ? d : -1;
  geometry g = {sizes, sy_repeated(sizes.n, 1), x->tensor.offset};
  if (open >= 0) g.sizes.v[open] = 1;
  int64_t count = sy_numel(&x->tensor),
          known = sy_sizes_allowed(SY_VIEW(g.sizes)) ? sy_product(sizes.n, g.sizes.v) : -1;
  SY_REQUIRE(p, open < 0 ? known == count : known > 0 && count % known == 0,
             "the shape %s is invalid for a tensor of %s", sy_show(SY_VIEW(sizes)).text,
             sy_show(sy_term_sizes(x)).text);
  if (open >= 0) g.sizes.v[open] = count / known;
  if (count == 0 || find_strides(&x->tensor, &g)) return view(p, x, &g);
  sy_term copy = SY_PLAY(p, "clone", *x, sy_term_format(SY_CONTIGUOUS));
  if (need == MUST_VIEW) copy = in_place_of_view(p, x, copy);
  return p->error ? copy : reshape(p, &copy, g.sizes, need);
}

static sy_list sizes_in(const sy_term *term) {
  return term->kind == SY_TERM_TENSOR ? sy_list_of(sy_term_sizes(term)) : sy_wholes(term);
}

static sy_term play_reshape(sy_player *p, const sy_term *a) {
  return reshape(p, &a[0], sizes_in(&a[1]), p->row->variant);
}

static sy_term play_flatten(sy_player *p, const sy_term *a) {
  sy_ints old = sy_term_sizes(&a[0]);
  int first = sy_dim(p, sy_whole_or(&a[1], 0), old.n), last = sy_dim(p, sy_whole_or(&a[2], -1), old.n);
  SY_REQUIRE(p, first <= last, "the first dimension comes after the last");
  sy_list sizes = sy_list_of((sy_ints){first, old.v});
  sy_push(&sizes, old.n ? sy_product(last + 1 - first, old.v + first) : 1);
  if (old.n) sy_extend(&sizes, old.n - last - 1, old.v + last + 1);
  return reshape(p, &a[0], sizes, MAY_COPY);
}

static sy_term play_unflatten(sy_player *p, const sy_term *a) {
  sy_ints old = sy_term_sizes(&a[0]);
  SY_REQUIRE(p, old.n > 0, "the tensor has no dimensions");
  int dim = sy_dim(p, sy_whole(&a[1]), old.n);
  sy_list sizes = sy_list_of((sy_ints){dim, old.v});
  sy_term line = sy_view_of(p, &a[0], SY_INTS(old.v[dim]), SY_INTS(0), 0);
  sy_term parts = reshape(p, &line, sy_wholes(&a[2]), MUST_VIEW);
  sy_extend(&sizes, parts.tensor.rank, parts.tensor.sizes);
  sy_extend(&sizes, old.n - dim - 1, old.v + dim + 1);
  return reshape(p, &a[0], sizes, MUST_VIEW);
}

static sy_term play_expand(sy_player *p, const sy_term *a) {
  const sy_tensor *x = &a[0].tensor;
  sy_list sizes = sizes_in(&a[1]);
  geometry g = {.offset = x->offset};
  bool fits = sizes.n >= x->rank;
  for (int d = 0, own = x->rank - sizes.n; fits && d < sizes.n; d++, own++) {
    bool kept = own >= 0 && (sizes.v[d] == -1 || sizes.v[d] == x->sizes[own]);
    fits = kept || own < 0 || x->sizes[own] == 1;
    append(&g, kept ? x->sizes[own] : sizes.v[d], kept ? x->strides[own] : 0);
  }
  SY_REQUIRE(p, fits, "a tensor of %s cannot be expanded to %s", sy_show(sy_sizes(x)).text,
             sy_show(SY_VIEW(sizes)).text);
  return view(p, &a[0], &g);
}

static sy_term permute(sy_player *p, const sy_term *x, sy_list order) {
  SY_REQUIRE(p, order.n == x->tensor.rank, "%s is no order of %d dimensions", sy_show(SY_VIEW(order)).text,
             x->tensor.rank);
  geometry g = {.offset = x->tensor.offset};
  unsigned seen = 0;
  for (int i = 0; i < order.n; i++) {
    int d = sy_dim(p, order.v[i], order.n);
    SY_REQUIRE(p, !(seen >> d & 1), "dimension %d is named twice", d);
    seen |= 1U << d;
    append(&g, x->tensor.sizes[d], x->tensor.strides[d]);
  }
  return view(p, x, &g);
}

static sy_term play_permute(sy_player *p, const sy_term *a) { return permute(p, &a[0], sy_wholes(&a[1])); }

static sy_term play_transpose(sy_player *p, const sy_term *a) {
  int rank = a[0].tensor.rank;
  int first = sy_dim(p, sy_whole_or(&a[1], rank < 2 ? 0 : -2), rank), second = sy_dim(p, sy_whole_or(&a[2], -1), rank);
  sy_list order = sy_range(0, rank);
  order.v[first] = second;
  order.v[second] = first;
  return permute(p, &a[0], order);
}

static sy_term play_reverse(sy_player *p, const sy_term *a) {
  sy_list order = {0};
  for (int d = a[0].tensor.rank - 1; d >= 0; d--) sy_push(&order, d);
  return permute(p, &a[0], order);
}

static sy_term play_move(sy_player *p, const sy_term *a) {
  int rank = a[0].tensor.rank;
  sy_list from = sy_wholes(&a[1]), to = sy_wholes(&a[2]), order = sy_repeated(rank, -1);
  SY_REQUIRE(p, from.n == to.n, "there must be as many sources as destinations");
  for (int i = 0; i < from.n; i++) order.v[sy_dim(p, to.v[i], rank)] = sy_dim(p, from.v[i], rank);
  for (int d = 0, next = 0; d < rank; d++) {
    while (sy_contains(SY_VIEW(order), next)) next++;
    if (order.v[d] < 0) order.v[d] = next;
  }
  return permute(p, &a[0], order);
}

static sy_term play_squeeze(sy_player *p, const sy_term *a) {
  geometry g = geometry_of(&a[0]);
  sy_list dims = sy_is_none(&a[1]) ? sy_range(0, g.sizes.n) : sy_wholes(&a[1]);
  unsigned dropped = 0;
  for (int i = 0; i < dims.n; i++) {
    int d = sy_dim(p, dims.v[i], g.sizes.n);
    if (g.sizes.v[d] == 1) dropped |= 1U << d;
  }
  g = without(&g, dropped);
  return view(p, &a[0], &g);
}

static sy_term play_unsqueeze(sy_player *p, const sy_term *a) {
  const sy_tensor *x = &a[0].tensor;
  int dim = sy_dim(p, sy_whole(&a[1]), x->rank + 1);
  geometry g = {.offset = x->offset};
  for (int d = 0; d <= x->rank; d++) {
    if (d == dim) append(&g, 1, d < x->rank ? x->sizes[d] * x->strides[d] : 1);
    if (d < x->rank) append(&g, x->sizes[d], x->strides[d]);
  }
  return view(p, &a[0], &g);
}

// Fails for a tensor of rank 0, whose geometry then reads as having size 0.
static int along(sy_player *p, const sy_term *x, const sy_term *dim) {
  if (x->tensor.rank == 0) sy_refuse(p, SY_INVALID, "the tensor has no dimensions");
  return sy_dim(p, sy_whole(dim), x->tensor.rank);
}

static sy_term play_select(sy_player *p, const sy_term *a) {
  geometry g = geometry_of(&a[0]);
  int dim = along(p, &a[0], &a[1]);
  int64_t index = sy_whole(&a[2]), size = g.sizes.v[dim];
  SY_REQUIRE(p, index >= -size && index < size, "index %" PRId64 " is out of range for size %" PRId64, index, size);
  g.offset += (index < 0 ? index + size : index) * g.strides.v[dim];
  g = without(&g, 1U << dim);
  return view(p, &a[0], &g);
}

static int64_t clamp_index(int64_t index, int64_t size) {
  return sy_min64(index < 0 ? sy_max64(index + size, 0) : index, size);
}

static sy_term play_slice(sy_player *p, const sy_term *a) {
  geometry g = geometry_of(&a[0]);
  int dim = along(p, &a[0], &a[1]);
  int64_t size = g.sizes.v[dim], step = sy_whole(&a[4]);
  SY_REQUIRE(p, step > 0, "the step must be positive");
  int64_t start = clamp_index(sy_whole_or(&a[2], 0), size),
          length = clamp_index(sy_whole_or(&a[3], size), size) - start;
  g.sizes.v[dim] = length > 0 ? (length - 1) / step + 1 : 0;
  g.offset += start * g.strides.v[dim];
  if (g.sizes.v[dim] > 1) g.strides.v[dim] *= step;
  return view(p, &a[0], &g);
}

static sy_term play_narrow(sy_player *p, const sy_term *a) {
  geometry g = geometry_of(&a[0]);
  int dim = along(p, &a[0], &a[1]);
  int64_t size = g.sizes.v[dim], start = sy_whole(&a[2]), length = sy_whole(&a[3]);
  if (start < 0) start += size;
  SY_REQUIRE(p, start >= 0 && length >= 0 && start <= size - length,
             "%" PRId64 " elements from %" PRId64 " on exceed the size %" PRId64, length, start, size);
  g.sizes.v[dim] = length;
  g.offset += start * g.strides.v[dim];
  return view(p, &a[0], &g);
}

static sy_term play_diagonal(sy_player *p, const sy_term *a) {
  geometry g = geometry_of(&a[0]);
  int rows = along(p, &a[0], &a[2]), columns = along(p, &a[0], &a[3]);
  SY_REQUIRE(p, rows != columns, "the two dimensions must differ");
  int64_t offset = sy_whole(&a[1]);
  int64_t right = sy_min64(sy_max64(offset, 0), g.sizes.v[columns]),
          down = -sy_max64(sy_min64(offset, 0), -g.sizes.v[rows]);
  geometry diagonal = without(&g, 1U << rows | 1U << columns);
  append(&diagonal, sy_min64(g.sizes.v[rows] - down, g.sizes.v[columns] - right),
         g.strides.v[rows] + g.strides.v[columns]);
  diagonal.offset += down * g.strides.v[rows] + right * g.strides.v[columns];
  return view(p, &a[0], &diagonal);
}

static sy_term play_unfold(sy_player *p, const sy_term *a) {
  geometry g = geometry_of(&a[0]);
  int dim = along(p, &a[0], &a[1]);
  int64_t size = sy_whole(&a[2]), step = sy_whole(&a[3]);
  SY_REQUIRE(p, size >= 0 && size <= g.sizes.v[dim] && step > 0, "the windows do not fit the size %" PRId64,
             g.sizes.v[dim]);
  append(&g, size, g.strides.v[dim]);
  g.sizes.v[dim] = (g.sizes.v[dim] - size) / step + 1;
  if (g.sizes.v[dim] > 1) g.strides.v[dim] *= step;
  return view(p, &a[0], &g);
}

// Views the bytes as another dtype. The size of the last dimension changes with the width of an element.
static sy_term retype(sy_player *p, const sy_term *x, sy_dtype dtype) {
  int64_t from = sy_dtype_bytes(x->tensor.dtype), to = sy_dtype_bytes(dtype);
  geometry g = geometry_of(x);
  sy_term typed = *x;
  typed.tensor.dtype = dtype;
  if (from == to) return typed;
  int last = g.sizes.n - 1;
  SY_REQUIRE(p, last >= 0 && g.sizes.v[last] * from % to == 0, "the last dimension does not hold whole elements");
  bool whole = (g.sizes.v[last] == 1 || g.strides.v[last] == 1) && g.offset * from % to == 0;
  for (int d = 0; d < last; d++) {
    whole = whole && (g.sizes.v[d] == 1 || g.strides.v[d] * from % to == 0);
    g.strides.v[d] = g.strides.v[d] * from / to;
  }
  g.sizes.v[last] = g.sizes.v[last] * from / to;
  g.strides.v[last] = 1;
  g.offset = g.offset * from / to;
  if (whole || sy_numel(&x->tensor) == 0) return view(p, &typed, &g);
  sy_term copy = in_place_of_view(p, x, SY_PLAY(p, "clone", *x, sy_term_format(SY_CONTIGUOUS)));
  return p->error ? copy : retype(p, &copy, dtype);
}

static sy_term play_retype(sy_player *p, const sy_term *a) { return retype(p, &a[0], a[1].dtype); }

static sy_term play_as_real(sy_player *p, const sy_term *a) {
  SY_REQUIRE(p, sy_is_complex(a[0].tensor.dtype), "the tensor is not complex");
  sy_term column = SY_PLAY(p, "unsqueeze", a[0], sy_term_int(-1));
  return retype(p, &column, sy_part_dtype(a[0].tensor.dtype));
}

static sy_term play_as_complex(sy_player *p, const sy_term *a) {
  const sy_tensor *x = &a[0].tensor;
  SY_REQUIRE(p, (x->dtype == SY_F32 || x->dtype == SY_F64) && x->rank > 0 && x->sizes[x->rank - 1] == 2,
             "the tensor must be of float32 or float64, with a last dimension of size 2");
  return SY_PLAY(p, "squeeze.dim", retype(p, &a[0], sy_complex_dtype(x->dtype)), sy_term_int(-1));
}

static sy_term play_part(sy_player *p, const sy_term *a) {
  if (p->row->variant == 0 && !sy_is_complex(a[0].tensor.dtype)) return a[0];
  return SY_PLAY(p, "select.int", play_as_real(p, a), sy_term_int(-1), sy_term_int(p->row->variant));
}

// PyTorch conjugates and negates lazily, by a flag on a view. An engine's tensors have no flags, so it computes a copy.
static sy_term play_lazy(sy_player *p, const sy_term *a) { return in_place_of_view(p, &a[0], sy_play_other(p, a)); }

static sy_term play_conjugate(sy_player *p, const sy_term *a) {
  return sy_is_complex(a[0].tensor.dtype) ? play_lazy(p, a) : a[0];
}

const sy_engine_row sy_view_rows[] = {
    {"alias detach lift_fresh positive resolve_conj resolve_neg", "Tensor self", .play = play_alias},
    {"reshape", "Tensor self, int[] shape", play_reshape, .variant = MAY_COPY},
    {"_unsafe_view", "Tensor self, int[] size", play_reshape, .variant = MAY_COPY},
    {"view", "Tensor self, int[] size", play_reshape, .variant = MUST_VIEW},
    {"reshape_as", "Tensor self, Tensor other", play_reshape, .variant = MAY_COPY},
    {"view_as", "Tensor self, Tensor other", play_reshape, .variant = MUST_VIEW},
    {"ravel", "Tensor self", .play = play_flatten},
    {"flatten.using_ints", "Tensor self, int start_dim, int end_dim", .play = play_flatten},
    {"unflatten.int", "Tensor self, int dim, int[] sizes", .play = play_unflatten},
    {"expand", "Tensor self, int[] size, unused bool implicit", .play = play_expand},
    {"broadcast_to", "Tensor self, int[] size", .play = play_expand},
    {"expand_as", "Tensor self, Tensor other", .play = play_expand},
    {"permute", "Tensor self, int[] dims", .play = play_permute},
    {"transpose.int swapdims", "Tensor self, int dim0, int dim1", .play = play_transpose},
    {"transpose_", "Tensor! self, int dim0, int dim1", .play = play_transpose},
    {"swapaxes", "Tensor self, int axis0, int axis1", .play = play_transpose},
    {"t mT", "Tensor self", .play = play_transpose},
    {"numpy_T", "Tensor self", .play = play_reverse},
    {"movedim.int moveaxis.int", "Tensor self, int source, int destination", .play = play_move},
    {"movedim.intlist moveaxis.intlist", "Tensor self, int[] source, int[] destination", .play = play_move},
    {"squeeze", "Tensor self", .play = play_squeeze},
    {"squeeze.dim", "Tensor self, int dim", .play = play_squeeze},
    {"squeeze.dims", "Tensor self, int[] dim", .play = play_squeeze},
    {"unsqueeze", "Tensor self, int dim", .play = play_unsqueeze},
    {"select.int", "Tensor self, int dim, int index", .play = play_select},
    {"slice.Tensor", "Tensor self, int dim, int? start, int? end, int step", .play = play_slice},
    {"narrow", "Tensor self, int dim, int start, int length", .play = play_narrow},
    {"diagonal", "Tensor self, int offset, int dim1, int dim2", .play = play_diagonal},
    {"unfold", "Tensor self, int dimension, int size, int step", .play = play_unfold},
    {"view.dtype", "Tensor self, ScalarType dtype", .play = play_retype},
    {"view_as_real", "Tensor self", .play = play_as_real},
    {"view_as_complex", "Tensor self", .play = play_as_complex},
    {"real", "Tensor self", play_part, .variant = 0},
    {"imag", "Tensor self", play_part, .variant = 1},
    {"conj _conj", "Tensor self", play_conjugate, .other = "_conj_physical"},
    {"_neg_view", "Tensor self", play_lazy, .other = "neg"},
    {0},
};
