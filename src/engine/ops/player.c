#include "engine/ops/player.h"

#include <stdarg.h>
#include <stdio.h>

static sy_term placeholder(void) {
  static const int64_t none[1];
  return (sy_term){SY_TERM_TENSOR, .tensor = {.sizes = none, .strides = none, .dtype = SY_F32}};
}

sy_term sy_refuse_for(sy_player *p, sy_error *error) {
  if (p->error) {
    sy_error_release(error);
  } else {
    p->error = error;
  }
  return placeholder();
}

sy_term sy_refuse(sy_player *p, sy_code code, const char *format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return sy_refuse_for(p, sy_errorf(code, "%s", message));
}

void *sy_player_alloc(sy_player *p, int64_t count, size_t each) {
  void *room = sy_arena_zalloc(&p->arena, (size_t)count * each);
  if (!room) sy_refuse_for(p, sy_out_of_memory());
  return room;
}

static bool check_sizes(sy_player *p, sy_ints sizes) {
  if (!sy_sizes_allowed(sizes)) sy_refuse(p, SY_INVALID, "a tensor cannot have the shape %s", sy_show(sizes).text);
  return !p->error;
}

sy_term sy_view_of(sy_player *p, const sy_term *base, sy_ints sizes, sy_ints strides, int64_t offset) {
  int64_t *kept = check_sizes(p, sizes) ? sy_player_alloc(p, 2 * (int64_t)sizes.n, sizeof *kept) : NULL;
  if (!kept) return placeholder();
  // An empty tensor reaches no element, so nothing else would bound its offset and strides.
  bool empty = sy_product(sizes.n, sizes.v) == 0;
  for (int d = 0; d < sizes.n; d++) {
    kept[d] = sizes.v[d];
    kept[sizes.n + d] = empty || (sizes.v[d] == 1 && strides.v[d] > SY_MAX_ELEMENTS) ? 1 : strides.v[d];
  }
  sy_term view = *base;
  view.tensor = (sy_tensor){base->tensor.cell, kept, kept + sizes.n, empty ? 0 : offset, sizes.n, base->tensor.dtype};
  return view;
}

sy_term sy_player_hold(sy_player *p, const sy_tensor *tensor) {
  sy_error *error = sy_growable_reserve(&p->cells, (size_t)p->ncells + 1, sizeof(sy_cell *));
  if (error) {
    sy_cell_release(tensor->cell);
    return sy_refuse_for(p, error);
  }
  ((sy_cell **)p->cells.items)[p->ncells++] = tensor->cell;
  return sy_view_of(p, &(sy_term){SY_TERM_TENSOR, .tensor = *tensor}, sy_sizes(tensor),
                    (sy_ints){tensor->rank, tensor->strides}, 0);
}

sy_term sy_player_empty(sy_player *p, sy_dtype dtype, sy_ints sizes, sy_ints order) {
  if (!check_sizes(p, sizes)) return placeholder();
  int64_t strides[SY_MAX_RANK];
  sy_list plain = sy_range(0, sizes.n);
  sy_dense_strides(sizes, order.n ? order : SY_VIEW(plain), strides);
  sy_tensor tensor = {NULL, sizes.v, strides, 0, sizes.n, dtype};
  sy_error *error = sy_cell_create(sy_numel(&tensor) * sy_dtype_bytes(dtype), &tensor.cell);
  return error ? sy_refuse_for(p, error) : sy_player_hold(p, &tensor);
}

sy_term sy_term_ints(sy_player *p, sy_ints ints) {
  sy_term *items = sy_player_alloc(p, ints.n, sizeof *items);
  for (int i = 0; items && i < ints.n; i++) items[i] = sy_term_int(ints.v[i]);
  return sy_term_list(items ? ints.n : 0, items);
}

sy_list sy_wholes(const sy_term *term) {
  sy_list list = {0};
  if (term->kind == SY_TERM_NUMBER) sy_push(&list, sy_whole(term));
  for (int i = 0; term->kind == SY_TERM_LIST && i < term->count; i++) sy_push(&list, sy_whole(&term->items[i]));
  return list;
}

int sy_dim(sy_player *p, int64_t dim, int rank) {
  if (rank == 0) rank = 1;
  if (dim >= -rank && dim < rank) return (int)(dim < 0 ? dim + rank : dim);
  sy_refuse(p, SY_INVALID, "dimension %" PRId64 " is not in the range [%d, %d]", dim, -rank, rank - 1);
  return 0;
}

sy_list sy_broadcast_together(sy_player *p, sy_ints a, sy_ints b) {
  sy_list sizes = sy_list_of(a.n > b.n ? a : b);
  for (int back = 1; back <= a.n && back <= b.n; back++) {
    int64_t x = a.v[a.n - back], y = b.v[b.n - back];
    if (x != y && x != 1 && y != 1)
      sy_refuse(p, SY_INVALID, "the shapes %s and %s cannot be broadcast", sy_show(a).text, sy_show(b).text);
    sizes.v[sizes.n - back] = x == 1 ? y : x;
  }
  check_sizes(p, SY_VIEW(sizes));
  return p->error ? sy_repeated(sizes.n, 1) : sizes;
}

sy_term sy_item(sy_player *p, sy_term tuple, int64_t index) {
  if (p->error) return placeholder();
  SY_REQUIRE(p, tuple.kind == SY_TERM_LIST && index >= -tuple.count && index < tuple.count, "there is no item %" PRId64,
             index);
  return tuple.items[index < 0 ? index + tuple.count : index];
}

static bool fits(const sy_term *term, sy_param_type type);

static bool all_fit(const sy_term *list, sy_param_type type, bool or_none) {
  bool all = list->kind == SY_TERM_LIST;
  for (int i = 0; all && i < list->count; i++)
    all = fits(&list->items[i], type) || (or_none && sy_is_none(&list->items[i]));
  return all;
}

static bool fits(const sy_term *term, sy_param_type type) {
  switch (type) {
  case SY_PARAM_TENSOR: return term->kind == SY_TERM_TENSOR;
  case SY_PARAM_TENSOR_OR_SCALAR: return term->kind == SY_TERM_TENSOR || term->kind == SY_TERM_NUMBER;
  case SY_PARAM_SCALAR: return term->kind == SY_TERM_NUMBER;
  case SY_PARAM_TENSORS: return all_fit(term, SY_PARAM_TENSOR, false);
  case SY_PARAM_OPTIONAL_TENSORS: return all_fit(term, SY_PARAM_TENSOR, true);
  case SY_PARAM_FLOAT: return term->kind == SY_TERM_NUMBER && !sy_is_complex(term->number.dtype);
  case SY_PARAM_FLOATS: return all_fit(term, SY_PARAM_FLOAT, false);
  case SY_PARAM_INT: return sy_is_whole(term);
  case SY_PARAM_INTS: return sy_is_whole(term) || all_fit(term, SY_PARAM_INT, false);
  case SY_PARAM_STRING: return term->kind == SY_TERM_TEXT;
  case SY_PARAM_DTYPE: return term->kind == SY_TERM_DTYPE;
  case SY_PARAM_FORMAT: return term->kind == SY_TERM_FORMAT;
  default: return false;
  }
}

static void check_writable(sy_player *p, const sy_term *x) {
  for (int i = 0; x->kind == SY_TERM_LIST && i < x->count; i++) check_writable(p, &x->items[i]);
  if (x->guard == SY_GIVEN) sy_refuse(p, SY_UNIMPLEMENTED, "an engine cannot write to an input or a weight");
  if (x->guard == SY_COPIED_VIEW) sy_refuse(p, SY_UNIMPLEMENTED, "it writes to a view that had to be a copy");
  uintptr_t address = x->kind == SY_TERM_TENSOR ? sy_cell_address(x->tensor.cell) : 0;
  if (sy_map_find(&p->copied, &address, sizeof address))
    sy_refuse(p, SY_UNIMPLEMENTED, "it writes to a tensor of which a view had to be a copy");
}

static void check_arguments(sy_player *p, const sy_engine_op *op, int count, const sy_term *a) {
  const sy_schema *schema = op->schema;
  for (int i = 0; i < schema->count; i++) {
    const sy_param *param = &schema->params[i];
    if (sy_is_ignored(param) || (param->optional && sy_is_none(&a[i]))) continue;
    if (!fits(&a[i], param->type))
      sy_refuse(p, SY_INVALID, "argument %d is not of the kind that '%s' says", i, schema->declaration);
    if (param->written && !op->is_view) check_writable(p, &a[i]);
  }
  if (count > schema->count) sy_refuse(p, SY_INVALID, "it has %d arguments, and takes %d", count, schema->count);
}

static sy_term write_back(sy_player *p, const sy_term *self, sy_term result) {
  if (p->error) return placeholder();
  SY_REQUIRE(p, self->kind == SY_TERM_TENSOR && result.kind == SY_TERM_TENSOR, "it has no in-place form");
  return result.tensor.cell == self->tensor.cell ? *self : SY_PLAY(p, "copy_", *self, result);
}

sy_term sy_play(sy_player *p, sy_op_form form, int count, const sy_term *args) {
  if (!form.op) sy_refuse(p, SY_UNIMPLEMENTED, "engines have no such op");
  if (!form.op || p->error) return placeholder();
  sy_term a[SY_MAX_INPUTS] = {0};
  for (int i = 0; i < count; i++) a[i] = args[i];
  check_arguments(p, form.op, count, a);
  if (p->error) return placeholder();
  const sy_engine_row *outer = p->row;
  p->row = form.op->row;
  sy_term result = p->row ? p->row->play(p, a) : sy_play_lowering(p, form.op->lowering, a);
  p->row = outer;
  if (p->error) return placeholder();
  return form.in_place && !form.op->is_view ? write_back(p, &a[0], result) : result;
}

sy_term sy_play_other(sy_player *p, const sy_term *a) {
  int count = SY_MAX_INPUTS;
  while (count && sy_is_none(&a[count - 1])) count--;
  return sy_play(p, sy_op_form_named(p->row->other), count, a);
}
