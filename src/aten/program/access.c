// Reading and writing strided views: strides become slices, reshapes, transposes and broadcasts of the cell's buffer.
#include "aten/program/positions.h"
#include "aten/program/reinterpret.h"
#include "aten/program/state.h"
#include "aten/tensor/cell.h"
#include "aten/tensor/view.h"
#include "ir/algorithms/nodes.h"

typedef struct access {
  sy_lowering *l;
  const sy_arg *arg;
  sy_view_geometry view;
  sy_dtype dtype; // in which the cell is handled
  sy_dtype index_dtype;
} access;

static bool begin(sy_lowering *l, const sy_arg *arg, access *out) {
  *out = (access){.l = l, .arg = arg, .dtype = arg->tensor.dtype};
  sy_error *error = sy_view_analyze(&arg->tensor, &out->view);
  if (error) sy_module_fail(l->module, error);
  out->index_dtype = sy_index_dtype(out->view.length);
  return !sy_failed(l);
}

// Returns the whole cell as a vector of `dtype`, whose width must divide the cell's size.
static sy_node *contents(sy_lowering *l, const sy_cell *cell, sy_dtype dtype) {
  sy_base *base = &l->bases[cell->slot];
  if (base->written) return sy_reinterpret(base->written, dtype);
  if (!base->stored) return sy_splat_int(sy_main(l), dtype, SY_INTS(cell->bytes / sy_dtype_bytes(dtype)), 0);
  if (!base->parameter)
    base->parameter = sy_add_input(l, &(sy_recipe_input){.source = SY_FROM_CELL, .index = cell->slot}, base->stored);
  return sy_reinterpret(base->parameter, dtype);
}

static int64_t used_bytes(const access *a) { return a->view.length * sy_dtype_bytes(a->dtype); }

// Returns the cell's elements. If its size is no multiple of their width, the last bytes are left out.
static sy_node *load(const access *a) {
  const sy_cell *cell = a->arg->tensor.cell;
  if (used_bytes(a) == cell->bytes) return contents(a->l, cell, a->dtype);
  return sy_reinterpret(sy_slice_along(contents(a->l, cell, SY_U8), 0, 0, used_bytes(a)), a->dtype);
}

static void store(const access *a, sy_node *elements) {
  const sy_cell *cell = a->arg->tensor.cell;
  if (used_bytes(a) != cell->bytes) {
    sy_node *tail = sy_slice_along(contents(a->l, cell, SY_U8), 0, used_bytes(a), cell->bytes - used_bytes(a));
    elements = sy_concatenate(2, (sy_node *[]){sy_reinterpret(elements, SY_U8), tail}, 0);
  }
  a->l->bases[cell->slot].written = elements;
}

// Returns offset / unit % extent for the view's offset, as a scalar that is a constant or an input of the program.
static sy_node *offset_digit(const access *a, int64_t unit, int64_t extent) {
  int place = a->l->first_place + a->arg->place;
  if (a->l->recipe->offsets[place] != SY_OFFSET_VARIES) {
    return sy_splat_int(sy_main(a->l), a->index_dtype, SY_NO_INTS, a->arg->tensor.offset / unit % extent);
  }
  sy_recipe_input input = {SY_FROM_DIGIT, place, a->index_dtype, (uint64_t)unit, (uint64_t)extent};
  return sy_add_input(a->l, &input, &(sy_type){.dtype = a->index_dtype});
}

// Where a view lies in its grid.
typedef struct region {
  sy_list extents, spans, steps;
  sy_node *starts[SY_MAX_RANK];
  bool stepped;
} region;

static void add_axis(region *r, int64_t extent, int64_t span, int64_t step, sy_node *start) {
  r->starts[r->extents.n] = start;
  sy_push(&r->extents, extent);
  sy_push(&r->spans, span);
  sy_push(&r->steps, step);
  r->stepped = r->stepped || step > 1;
}

// Finds the view in its grid. An axis that the view spans keeps the tensor's own dimensions. If they were merged,
// x[..., 0] of pairs would be cut from an array of two columns, which a TPU pads to 128.
static region locate(const access *a) {
  const sy_tensor *tensor = &a->arg->tensor;
  sy_list order = sy_storage_order(tensor), distinct = sy_distinct_sizes(tensor);
  sy_node *zero = sy_splat_int(sy_main(a->l), a->index_dtype, SY_NO_INTS, 0);
  region r = {0};
  for (int i = 0, next = 0; i < a->view.naxes; i++) {
    const sy_view_axis *axis = &a->view.axes[i];
    bool whole = axis->size > 1 && axis->size == axis->extent;
    for (int64_t merged = 1; merged < axis->size;) {
      int64_t size = distinct.v[order.v[next++]];
      if (whole && size > 1) add_axis(&r, size, size, 1, zero);
      merged *= size;
    }
    if (whole) continue;
    int64_t step = axis->stride / axis->unit, span = (axis->size - 1) * step + 1;
    bool at_zero = a->view.kind == SY_VIEW_WINDOW || span == axis->extent;
    add_axis(&r, axis->extent, span, step, at_zero ? zero : offset_digit(a, axis->unit, axis->extent));
  }
  return r;
}

// Builds a dynamic_slice, or a plain slice when every start is a constant.
static sy_node *cut(sy_node *x, sy_node *const *starts, sy_ints sizes) {
  sy_list first = {0}, limit = {0};
  for (int i = 0; i < sizes.n; i++) {
    if (starts[i]->op != SY_OP_CONSTANT) return sy_dynamic_slice(x, starts, sizes);
    sy_push(&first, sy_load_int(starts[i]->type.dtype, starts[i]->data));
    sy_push(&limit, first.v[i] + sizes.v[i]);
  }
  return sy_slice(x, SY_VIEW(first), SY_VIEW(limit), SY_NO_INTS);
}

// Returns the position in the cell of each element of the view's first `naxes` axes, in storage order.
static sy_node *positions(const access *a, int naxes) {
  sy_list sizes = {0};
  for (int i = 0; i < naxes; i++) sy_push(&sizes, a->view.axes[i].size);
  sy_node *sum = sy_expand(offset_digit(a, 1, a->view.length), SY_VIEW(sizes));
  for (int i = 0; i < sizes.n; i++) {
    sy_node *index = sy_iota(sy_main(a->l), a->index_dtype, SY_VIEW(sizes), i);
    sum = sy_add(sum, sy_mul(index, sy_like_int(index, a->view.axes[i].stride)));
  }
  return sy_flatten(sum);
}

enum {
  SMALL_PART = 8,       // a small part has this many times fewer elements, or runs, than the whole
  FEW_RUNS = 1024,      // up to this many runs are gathered about as quickly as they are sliced
  SMALL_CELL = 1 << 16, // a cell of fewer bytes is converted whole about as quickly as in part
};

static const sy_type *held_type(const access *a) {
  const sy_base *base = &a->l->bases[a->arg->tensor.cell->slot];
  return base->written ? &base->written->type : base->stored;
}

static bool is_mask_of_numbers(const access *a) {
  return a->dtype == SY_BOOL && held_type(a) && held_type(a)->dtype != SY_BOOL;
}

// Returns the type in which a small part of the cell is replaced. If each element of the view is a whole number of the
// cell's elements, as a complex number is two floats, this is the cell's own type, so that the rest of the cell needs
// no conversion.
static sy_dtype part_dtype(const access *a) {
  const sy_type *held = held_type(a);
  if (!held || held->dtype == SY_BOOL || sy_is_complex(held->dtype)) return a->dtype;
  return sy_dtype_bytes(held->dtype) <= sy_dtype_bytes(a->dtype) ? held->dtype : a->dtype;
}

static bool is_small_and_retyped(const access *a) {
  return sy_view_is_partial(a->view.kind) && part_dtype(a) != a->dtype && a->view.count <= a->view.length / SMALL_PART;
}

// Returns whether the cell holds a wider type than the view, and picking `count` elements out of that type is quicker
// than converting the whole cell.
static bool are_few_and_narrow(const access *a, int64_t count) {
  const sy_type *held = held_type(a);
  if (!held || sy_is_complex(held->dtype) || a->arg->tensor.cell->bytes < SMALL_CELL) return false;
  int64_t group = sy_dtype_bytes(held->dtype) / sy_dtype_bytes(a->dtype);
  return group > 1 && count <= a->view.length / (SMALL_PART * group * group);
}

static sy_node *as_held(const access *a) { return contents(a->l, a->arg->tensor.cell, held_type(a)->dtype); }

// Returns the position at which each run of adjacent elements starts in a partial view.
static sy_node *run_starts(const access *a) {
  int naxes = a->view.naxes;
  return positions(a, naxes > 0 && a->view.axes[naxes - 1].stride == 1 ? naxes - 1 : naxes);
}

// Returns how many elements of part_dtype make one element of the view.
static int64_t group_size(const access *a) { return sy_dtype_bytes(a->dtype) / sy_dtype_bytes(part_dtype(a)); }

static sy_node *in_parts(const access *a, sy_node *starts) {
  return sy_times(sy_convert(starts, sy_index_dtype(a->view.length * group_size(a))), (double)group_size(a));
}

// Gathers the view's runs from a vector that has `group` elements for each element of the cell.
static sy_node *take_runs(const access *a, sy_node *all, int64_t group) {
  sy_node *starts = run_starts(a);
  sy_indexing indexing = {SY_INTS(1), SY_NO_INTS, SY_INTS(0), 1};
  return sy_gather(all, group > 1 ? in_parts(a, starts) : starts, &indexing,
                   SY_INTS(a->view.count / starts->type.dims[0] * group));
}

// XLA does not fuse a bitcast that changes the width, so it would convert the whole cell for a small write.
static sy_node *extract_retyped(const access *a) {
  return sy_reinterpret(take_runs(a, contents(a->l, a->arg->tensor.cell, part_dtype(a)), group_size(a)), a->dtype);
}

// Returns the view's distinct elements in storage order, in any shape.
static sy_node *extract(const access *a) {
  if (sy_view_is_partial(a->view.kind) && are_few_and_narrow(a, a->view.count))
    return sy_take_narrow(as_held(a), positions(a, a->view.naxes), a->dtype);
  if (!sy_is_complex(a->dtype) && is_small_and_retyped(a) &&
      (a->arg->written || run_starts(a)->type.dims[0] <= FEW_RUNS))
    return extract_retyped(a);
  sy_node *all = load(a);
  if (a->view.kind == SY_VIEW_WHOLE) return all;
  if (a->view.kind == SY_VIEW_SCATTERED) return take_runs(a, all, 1);
  if (a->view.kind == SY_VIEW_WINDOW) {
    all = cut(all, (sy_node *[]){offset_digit(a, 1, a->view.length)}, SY_INTS(a->view.window));
  }
  region r = locate(a);
  sy_node *block = cut(sy_reshape(all, SY_VIEW(r.extents)), r.starts, SY_VIEW(r.spans));
  sy_list zeros = sy_repeated(r.spans.n, 0);
  return sy_slice(block, SY_VIEW(zeros), SY_VIEW(r.spans), SY_VIEW(r.steps));
}

// Conjugation and negation are their own inverses, so this function serves both reading and writing.
static sy_node *apply_lazy_ops(const sy_arg *arg, sy_node *x) {
  if (arg->conjugated) x = sy_conj(x);
  return arg->negated ? sy_negate(x) : x;
}

sy_node *sy_read_view(sy_lowering *l, const sy_arg *arg) {
  const sy_tensor *tensor = &arg->tensor;
  access a;
  if (!begin(l, arg, &a)) return sy_func_placeholder(sy_main(l));
  const sy_base *base = &l->bases[tensor->cell->slot];
  if (a.view.kind == SY_VIEW_EMPTY || (!base->stored && !base->written)) {
    return sy_splat_int(sy_main(l), tensor->dtype, sy_sizes(tensor), 0);
  }
  sy_list order = sy_storage_order(tensor), distinct = sy_distinct_sizes(tensor), stored = {0};
  for (int i = 0; i < order.n; i++) sy_push(&stored, distinct.v[order.v[i]]);
  sy_list back = sy_inverse(SY_VIEW(order));
  sy_node *x = apply_lazy_ops(arg, sy_permute(sy_reshape(extract(&a), SY_VIEW(stored)), SY_VIEW(back)));
  return sy_expand(x, sy_sizes(tensor));
}

static const sy_func *replacement(const access *a) { return sy_combiner(a->l->module, SY_OP_PARAMETER, a->dtype); }

// A bool view of a cell that holds numbers is written as bytes, because the bytes around it would not survive being
// read as bools.
static access as_bytes(const access *a) {
  access bytes = *a;
  bytes.dtype = SY_U8;
  return bytes;
}

// Scatters runs into the cell, combining them by `body`. For a bool view of a cell that holds numbers, `body` must
// replace.
static void write_runs(const access *a, sy_runs runs, const sy_func *body) {
  const sy_cell *cell = a->arg->tensor.cell;
  sy_indexing indexing = {SY_INTS(1), SY_NO_INTS, SY_INTS(0), 1};
  if (is_mask_of_numbers(a)) {
    access bytes = as_bytes(a);
    runs.elements = sy_convert(runs.elements, SY_U8);
    write_runs(&bytes, runs, replacement(&bytes));
    return;
  }
  sy_dtype dtype = part_dtype(a);
  bool replaces = body == replacement(a);
  if (replaces && are_few_and_narrow(a, sy_type_count(&runs.elements->type))) {
    a->l->bases[cell->slot].written = sy_put_narrow(as_held(a), runs);
    return;
  }
  if (dtype == a->dtype || !replaces) {
    store(a, sy_scatter(load(a), runs.starts, runs.elements, &indexing, body));
    return;
  }
  const int64_t *sizes = runs.elements->type.dims;
  sy_node *elements = sy_reshape(sy_reinterpret(runs.elements, dtype), SY_INTS(sizes[0], sizes[1] * group_size(a)));
  a->l->bases[cell->slot].written = sy_scatter(contents(a->l, cell, dtype), in_parts(a, runs.starts), elements,
                                               &indexing, sy_combiner(a->l->module, SY_OP_PARAMETER, dtype));
}

// Returns whether x is the view's present contents with a few windows scattered into them.
static bool scatters_into_view(const access *a, const sy_node *x) {
  const sy_tensor *tensor = &a->arg->tensor;
  if (x->type.dtype != a->dtype || a->arg->conjugated || a->arg->negated) return false;
  for (int64_t runs; (runs = sy_count_scatter_runs(x, tensor->strides)) > 0; x = x->args[0]) {
    if (is_mask_of_numbers(a) ? x->body != replacement(a) : runs > a->view.count / SMALL_PART) return false;
    if (x->args[0] == sy_read_view(a->l, a->arg)) return true;
  }
  return false;
}

// Repeats the scatters that changed `old` into x on the cell itself, so that the view is neither copied out nor written
// back.
static void scatter_into_cell(const access *a, const sy_node *x, const sy_node *old) {
  if (x == old) return;
  scatter_into_cell(a, x->args[0], old);
  sy_node *offset = a->view.kind == SY_VIEW_WHOLE ? sy_splat_int(sy_main(a->l), a->index_dtype, SY_NO_INTS, 0)
                                                  : offset_digit(a, 1, a->view.length);
  write_runs(a, sy_scatter_runs(x, a->arg->tensor.strides, offset), x->body);
}

// Whether dynamic_update_slice can replace a partial view without touching much else.
static bool is_block(const access *a) {
  const sy_view_geometry *view = &a->view;
  if (view->kind == SY_VIEW_SCATTERED || locate(a).stepped) return false;
  if (view->kind == SY_VIEW_WINDOW && view->count <= view->window / SMALL_PART) return false;
  return !is_small_and_retyped(a) && !are_few_and_narrow(a, view->count);
}

// Returns the cell's elements with those of the view replaced, for a view that is_block accepts.
static sy_node *insert(const access *a, sy_node *stored) {
  sy_node *all = load(a);
  region r = locate(a);
  stored = sy_reshape(stored, SY_VIEW(r.spans));
  if (a->view.kind == SY_VIEW_GRID)
    return sy_dynamic_update_slice(sy_reshape(all, SY_VIEW(r.extents)), stored, r.starts);

  sy_node *start = offset_digit(a, 1, a->view.length);
  if (a->view.count != a->view.window) {
    sy_node *window = sy_reshape(cut(all, &start, SY_INTS(a->view.window)), SY_VIEW(r.extents));
    stored = sy_dynamic_update_slice(window, stored, r.starts);
  }
  return sy_dynamic_update_slice(all, sy_flatten(stored), &start);
}

static sy_runs view_runs(const access *a, sy_node *stored) {
  sy_node *starts = run_starts(a);
  return (sy_runs){starts, sy_reshape(stored, SY_INTS(starts->type.dims[0], a->view.count / starts->type.dims[0]))};
}

void sy_write_arg(sy_lowering *l, const sy_arg *arg, sy_node *value) {
  SY_EXPECT(l, arg->kind == SY_ARG_TENSOR && arg->written, "cannot write to a tensor that is not on the tpu");
  const sy_tensor *tensor = &arg->tensor;
  SY_EXPECT(l, sy_ints_equal(sy_dims(value), sy_sizes(tensor)),
            "output with shape %s doesn't match the broadcast shape %s", sy_show(sy_sizes(tensor)).text,
            sy_show(sy_dims(value)).text);
  access a;
  if (!begin(l, arg, &a) || a.view.kind == SY_VIEW_EMPTY) return;
  SY_EXPECT_OR(SY_FAILED_PRECONDITION, l, a.view.count == sy_numel(tensor),
               "more than one element of the written-to tensor refers to a single memory location; clone() it first");
  // `x[i] += 1` ends by copying x[i] to itself. That write is skipped, because an update that reads its own array would
  // copy the whole array.
  if (l->bases[tensor->cell->slot].written && sy_view_is_partial(a.view.kind) && value == sy_read_view(l, arg)) return;
  bool whole = a.view.kind == SY_VIEW_WHOLE;
  bool retyped = part_dtype(&a) != a.dtype || are_few_and_narrow(&a, 1) || is_mask_of_numbers(&a);
  if ((!whole || !sy_is_contiguous(tensor) || retyped) && scatters_into_view(&a, value)) {
    scatter_into_cell(&a, value, sy_read_view(l, arg));
    return;
  }
  sy_list order = sy_storage_order(tensor);
  sy_node *stored = sy_permute(apply_lazy_ops(arg, sy_cast(value, tensor->dtype)), SY_VIEW(order));
  if (!whole && is_mask_of_numbers(&a)) {
    a = as_bytes(&a);
    stored = sy_convert(stored, SY_U8);
  }
  if (whole || is_block(&a)) {
    store(&a, whole ? stored : insert(&a, stored));
  } else {
    write_runs(&a, view_runs(&a, stored), replacement(&a));
  }
}
