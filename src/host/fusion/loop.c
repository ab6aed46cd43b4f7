#include "host/fusion/loop.h"

#include <inttypes.h>
#include <stdlib.h>

#include "host/exec/reduction.h"
#include "host/fusion/routine.h"

// A row of LONG_ROW elements is long enough to be a block by itself. A block across two layouts is TILE_SIDE wide. A
// reduction goes along rows if they have at least SHORT_ROW elements.
enum { LONG_ROW = 256, TILE_SIDE = 32, SHORT_ROW = 16, LINE = 64, CACHE_BYTES = 1 << 20 };

typedef struct axis {
  int64_t size, extent;
  int64_t *strides; // for each port
  bool reduced;
} axis;

typedef struct planner {
  sy_compiler *c;
  sy_nest *nest;
  sy_nest_port *ports;
  sy_array_view *views;
  int rank;
  axis axes[SY_MAX_RANK];
  int grid_order[SY_MAX_RANK];
} planner;

// Finds axes along which every port has one stride. A load that shares none with the rest goes through a dense copy.
static void find_axes(planner *p, const sy_exprs *inputs) {
  sy_nest *nest = p->nest;
  int64_t count = sy_product(p->views[0].layout.n, p->views[0].layout.sizes);
  int64_t sizes[SY_MAX_RANK] = {count};
  p->rank = 1;
  for (int i = 0; i < nest->nports; i++) {
    if (p->ports[i].kind == SY_PORT_UNIFORM || sy_layout_refine(&p->views[i].layout, &p->rank, sizes)) continue;
    if (i < nest->nstores) sy_compiler_fail(p->c, sy_errorf(SY_INTERNAL, "the stores of a loop share no axes"));
    sy_expr *leaf = inputs->v[i - nest->nstores];
    p->views[i] = sy_temporary(p->c, leaf->dtype, count);
    sy_emit_store(p->c, &p->views[i], leaf);
    p->ports[i].kind = SY_PORT_COPIED;
  }
  for (int d = 0; d < p->rank; d++) p->axes[d] = (axis){sizes[d], 1, SY_NEW(p->c, int64_t, nest->nports), false};
  for (int i = 0; i < nest->nports; i++) {
    int64_t strides[SY_MAX_RANK] = {0};
    if (p->ports[i].kind != SY_PORT_UNIFORM) sy_layout_fit(&p->views[i].layout, (sy_ints){p->rank, sizes}, strides);
    for (int d = 0; d < p->rank; d++) p->axes[d].strides[i] = strides[d];
  }
  for (int d = 0; d < p->rank; d++) p->axes[d].reduced = p->axes[d].strides[0] == 0;
}

static int64_t elements_of(const planner *p, int port) {
  int64_t count = 1;
  for (int d = 0; d < p->rank; d++) count *= p->axes[d].strides[port] ? p->axes[d].size : 1;
  return count;
}

// The axis along which the port has its smallest stride, or -1 if all its strides are 0.
static int fastest_axis(const planner *p, int port) {
  int best = -1;
  for (int d = 0; d < p->rank; d++) {
    int64_t stride = llabs(p->axes[d].strides[port]);
    if (stride && (best < 0 || stride <= llabs(p->axes[best].strides[port]))) best = d;
  }
  return best;
}

// The port whose order the loop follows: the store, or the largest load of a reduction.
static int choose_leader(planner *p) {
  sy_nest *nest = p->nest;
  int64_t kept = elements_of(p, 0), reduced = 1;
  for (int d = 0; d < p->rank; d++) reduced *= p->axes[d].reduced ? p->axes[d].size : 1;
  int leader = 0;
  for (int i = 1; i < nest->nports && reduced > 1; i++) {
    if (p->ports[i].kind == SY_PORT_COPIED && elements_of(p, i) > elements_of(p, leader)) leader = i;
  }
  int fastest = fastest_axis(p, leader);
  nest->along_rows = kept == 1 || (fastest >= 0 && p->axes[fastest].reduced && reduced >= SHORT_ROW);
  return leader;
}

static bool lies_outside(const planner *p, const axis *a, const axis *b, int leader) {
  if (a->reduced != b->reduced) return a->reduced != p->nest->along_rows;
  return b->strides[leader] && (!a->strides[leader] || llabs(a->strides[leader]) > llabs(b->strides[leader]));
}

static bool can_merge(const planner *p, const axis *outer, const axis *inner) {
  for (int i = 0; i < p->nest->nports; i++) {
    if (outer->strides[i] != inner->strides[i] * inner->size) return false;
  }
  return true;
}

static void order_axes(planner *p) {
  int leader = choose_leader(p);
  for (int d = 1; d < p->rank; d++) {
    axis moving = p->axes[d];
    int place = d;
    for (; place > 0 && lies_outside(p, &moving, &p->axes[place - 1], leader); place--) {
      p->axes[place] = p->axes[place - 1];
    }
    p->axes[place] = moving;
  }
  int rank = 0;
  for (int d = 0; d < p->rank; d++) {
    axis next = p->axes[d];
    if (rank && can_merge(p, &p->axes[rank - 1], &next)) next.size *= p->axes[--rank].size;
    p->axes[rank++] = next;
  }
  p->rank = rank;
}

// The axis that a block must span too, because the load would otherwise use one element of each cache line. Or -1.
static int crossing_axis(const planner *p, int port) {
  int fastest = fastest_axis(p, port);
  if (p->ports[port].kind != SY_PORT_COPIED || fastest < 0 || fastest == p->rank - 1) return -1;
  bool scattered = llabs(p->axes[p->rank - 1].strides[port]) > 1;
  return scattered && llabs(p->axes[fastest].strides[port]) * p->ports[port].width < LINE ? fastest : -1;
}

// Square blocks read the other operands in runs too short for the prefetchers. Once those operands miss the cache, it
// is faster to transpose the crossing load beforehand. Returns whether it did so.
static bool transpose_first(planner *p, int port) {
  int crossing = crossing_axis(p, port);
  int64_t count = elements_of(p, port);
  if (crossing < 0 || count * p->ports[port].width < CACHE_BYTES || elements_of(p, 0) < count ||
      p->axes[crossing].size < TILE_SIDE || p->axes[p->rank - 1].size < LONG_ROW / 2) {
    return false;
  }
  sy_array_view from = p->views[port];
  from.layout.n = 0;
  p->views[port] = sy_temporary(p->c, from.dtype, count);
  for (axis *a = p->axes; a < p->axes + p->rank; a++) {
    if (!a->strides[port]) continue;
    sy_layout_push(&from.layout, a->size, a->strides[port]);
    a->strides[port] = count /= a->size;
  }
  sy_emit_store(p->c, &p->views[port], sy_expr_load(p->c, &from));
  return true;
}

static void choose_extents(planner *p) {
  int64_t room = p->nest->routine.block;
  int crossing = -1;
  for (int i = p->nest->nstores; i < p->nest->nports && crossing < 0; i++) crossing = crossing_axis(p, i);
  if (crossing >= 0) {
    p->axes[crossing].extent = sy_min64(sy_min64(p->axes[crossing].size, TILE_SIDE), room);
    room /= p->axes[crossing].extent;
  }
  for (int d = p->rank - 1; d >= 0; d--) {
    axis *a = &p->axes[d];
    room *= a->extent;
    if (a->size > room) {
      // Even pieces, in whole vectors where there is room for that.
      int64_t unit = room >= TILE_SIDE ? TILE_SIDE : 1;
      a->extent = sy_round_up(sy_ceil_div(a->size, sy_ceil_div(a->size, room / unit * unit)), unit);
      return;
    }
    a->extent = a->size;
    room /= a->size;
    if (a->size >= LONG_ROW && d == p->rank - 1) return;
  }
}

static void make_grid(planner *p) {
  sy_nest *nest = p->nest;
  for (int pass = 0; pass < 2; pass++) {
    nest->nkept = nest->rank;
    for (int d = 0; d < p->rank; d++) {
      if (p->axes[d].reduced == pass && p->axes[d].extent < p->axes[d].size) p->grid_order[nest->rank++] = d;
    }
  }
  nest->ragged[0] = nest->ragged[1] = -1;
  for (int g = 0; g < nest->rank; g++) {
    const axis *a = &p->axes[p->grid_order[g]];
    nest->grid[g] = sy_ceil_div(a->size, a->extent);
    if (a->size % a->extent) nest->ragged[nest->ragged[0] >= 0] = g;
  }
}

static bool shape_exists(const sy_nest *nest, int shape) {
  return (!(shape & 1) || nest->ragged[0] >= 0) && (!(shape & 2) || nest->ragged[1] >= 0);
}

static int64_t extent_in(const planner *p, int d, int shape) {
  for (int k = 0; k < 2; k++) {
    if ((shape >> k & 1) && p->grid_order[p->nest->ragged[k]] == d) return p->axes[d].size % p->axes[d].extent;
  }
  return p->axes[d].extent;
}

// Describes the copy of a port's part of a block, from memory to a register. True if no copy is needed.
static bool describe_block(const planner *p, int port, int shape, sy_copy *copy) {
  copy->element_bytes = p->ports[port].width;
  copy->rank = 0;
  for (int d = 0; d < p->rank; d++) {
    int64_t extent = extent_in(p, d, shape);
    if (extent == 1 || (port == 0 && p->axes[d].reduced)) continue;
    copy->sizes[copy->rank] = extent;
    copy->from_strides[copy->rank++] = p->axes[d].strides[port];
  }
  bool contiguous = true;
  int64_t stride = 1;
  for (int d = copy->rank - 1; d >= 0; d--) {
    copy->to_strides[d] = stride;
    contiguous &= copy->from_strides[d] == stride;
    stride *= copy->sizes[d];
  }
  return contiguous;
}

static void plan_port(planner *p, int i) {
  sy_nest *nest = p->nest;
  sy_nest_port *port = &p->ports[i];
  if (port->kind == SY_PORT_UNIFORM) return;
  int64_t jumps[SY_MAX_RANK];
  for (int g = 0; g < nest->rank; g++) {
    const axis *a = &p->axes[p->grid_order[g]];
    jumps[g] = a->strides[i] * a->extent * (port->kind == SY_PORT_IOTA ? 1 : port->width);
  }
  port->jumps = sy_keep(p->c, jumps, (size_t)nest->rank * sizeof *jumps);
  sy_copy copies[SY_BLOCK_SHAPES] = {0};
  bool contiguous = port->kind == SY_PORT_COPIED;
  for (int shape = 0; shape < SY_BLOCK_SHAPES; shape++) {
    if (shape_exists(nest, shape)) contiguous &= describe_block(p, i, shape, &copies[shape]);
  }
  if (contiguous) port->kind = SY_PORT_DIRECT;
  for (int shape = 0; shape < SY_BLOCK_SHAPES && !contiguous; shape++) {
    if (!shape_exists(nest, shape)) continue;
    sy_copy *copy = &copies[shape];
    if (i < nest->nstores) sy_copy_reverse(copy);
    if (port->kind == SY_PORT_COPIED) sy_copy_simplify(copy);
    port->copies[shape] = sy_keep(p->c, copy, sizeof *copy);
  }
}

static void measure(planner *p) {
  sy_nest *nest = p->nest;
  for (int shape = 0; shape < SY_BLOCK_SHAPES; shape++) {
    nest->counts[shape] = nest->kept_counts[shape] = 1;
    for (int d = 0; d < p->rank && shape_exists(nest, shape); d++) {
      nest->counts[shape] *= extent_in(p, d, shape);
      if (!p->axes[d].reduced) nest->kept_counts[shape] *= extent_in(p, d, shape);
    }
  }
  double each = 0.03 * nest->routine.cost;
  for (const sy_nest_port *port = p->ports; port < p->ports + nest->nports; port++) {
    if (port->kind != SY_PORT_UNIFORM) each += 0.01 * port->width + (port->kind == SY_PORT_DIRECT ? 0 : 0.1);
  }
  nest->nanoseconds = each * (double)nest->counts[0] * (double)sy_product(nest->rank, nest->grid);
}

static void list_ports(planner *p, const sy_array_view *to, const sy_exprs *inputs) {
  sy_nest *nest = p->nest;
  nest->nports = nest->nstores + inputs->n;
  p->ports = SY_NEW(p->c, sy_nest_port, nest->nports);
  p->views = SY_NEW(p->c, sy_array_view, nest->nports);
  for (int i = 0; i < nest->nstores; i++) {
    p->views[i] = to[i];
    p->ports[i] = (sy_nest_port){SY_PORT_COPIED, nest->routine.results[i], .width = sy_dtype_bytes(to[i].dtype)};
  }
  for (int i = 0; i < inputs->n; i++) {
    const sy_expr *leaf = inputs->v[i];
    sy_nest_port_kind kind = leaf->uniform                ? SY_PORT_UNIFORM
                             : leaf->kind == SY_EXPR_IOTA ? SY_PORT_IOTA
                                                          : SY_PORT_COPIED;
    p->views[nest->nstores + i] = *leaf->view;
    p->ports[nest->nstores + i] = (sy_nest_port){kind, i, sy_dtype_bytes(leaf->dtype), .start = leaf->view->at.offset};
  }
}

// Plans *nest and emits a step that has its ports as operands. A store with strides of 0 makes it a reduction, which
// takes one root. Each root has the type of its store. The step's parameters are the `bytes` that start with *nest.
static sy_draft_step *emit_nest(sy_compiler *c, sy_nest *nest, size_t bytes, int nstores, const sy_array_view *to,
                                sy_expr *const *roots, sy_step_fn run) {
  sy_exprs inputs = {0};
  nest->routine = sy_routine_build(c, nstores, roots, &inputs);
  nest->nstores = nstores;
  planner p = {.c = c, .nest = nest};
  list_ports(&p, to, &inputs);
  find_axes(&p, &inputs);
  order_axes(&p);
  for (int i = nstores; i < nest->nports; i++) {
    if (transpose_first(&p, i)) order_axes(&p);
  }
  choose_extents(&p);
  make_grid(&p);
  for (int i = 0; i < nest->nports; i++) plan_port(&p, i);
  measure(&p);
  nest->ports = sy_keep(c, p.ports, (size_t)nest->nports * sizeof *p.ports);
  sy_draft_step *step = sy_emit(c, run, nest, bytes, nstores, nest->nports, nest->nanoseconds);
  sy_layout *layouts = SY_NEW(c, sy_layout, nest->nports);
  for (int i = 0; i < nest->nports; i++) {
    step->operands[i] = p.views[i].at;
    layouts[i] = p.views[i].layout;
  }
  if (nest->nkept == nest->rank && nest->counts[0] == nest->kept_counts[0]) step->layouts = layouts;
  return step;
}

// If the two stores interleave element by element, this makes the first one's copy write both registers, and returns
// true.
static bool zip_stores(sy_compiler *c, sy_nest *nest, const sy_array_view *to) {
  const sy_nest_port *first = &nest->ports[0];
  sy_address beside = to[0].at;
  beside.offset += first->width;
  if (to[0].at.allocation != to[1].at.allocation || to[0].dtype != to[1].dtype || !sy_same_offset(&beside, &to[1].at) ||
      !sy_layout_equal(&to[0].layout, &to[1].layout) || first->kind != SY_PORT_COPIED ||
      first->copies[0]->rank == SY_MAX_RANK) {
    return false;
  }
  const int32_t *places = nest->routine.places;
  size_t bytes = (size_t)nest->nports * sizeof *first;
  sy_nest_port *ports = memcpy(SY_NEW(c, sy_nest_port, nest->nports), first, bytes);
  for (int shape = 0; shape < SY_BLOCK_SHAPES; shape++) {
    if (!first->copies[shape]) continue;
    sy_copy *both = SY_NEW(c, sy_copy, 1);
    *both = *first->copies[shape];
    both->sizes[both->rank] = 2;
    both->from_strides[both->rank] = (places[nest->ports[1].reg] - places[first->reg]) / first->width;
    both->to_strides[both->rank++] = 1;
    sy_copy_simplify(both);
    ports->copies[shape] = sy_keep(c, both, sizeof *both);
  }
  nest->ports = sy_keep(c, ports, bytes);
  return true;
}

void sy_emit_stores(sy_compiler *c, int count, const sy_array_view *to, sy_expr *const *from) {
  sy_expr **roots = SY_NEW(c, sy_expr *, count);
  for (int i = 0; i < count; i++) roots[i] = sy_expr_as(c, from[i], to[i].dtype);
  sy_store_loop *l = SY_NEW(c, sy_store_loop, 1);
  sy_draft_step *step = emit_nest(c, &l->nest, sizeof *l, count, to, roots, sy_run_store_loop);
  step->name = sy_step_name(c, "pointwise %s %" PRId64 " (%d in, %d out)", sy_dtypes[to->dtype].name,
                            sy_product(to->layout.n, to->layout.sizes), step->noperands - count, count);
  l->blocks = sy_product(l->nest.rank, l->nest.grid);
  l->blocks_per_tile = sy_items_per_tile(l->blocks, l->nest.nanoseconds);
  l->tiles = sy_ceil_div(l->blocks, l->blocks_per_tile);
  bool straight = count == 1 && l->nest.ports->kind == SY_PORT_DIRECT && l->nest.routine.nvectors > 0;
  if (count == 1 && step->layouts && l->nest.routine.nvectors > 0) step->loop = &l->nest;
  l->nwrites = straight ? 0 : count == 2 && zip_stores(c, &l->nest, to) ? 1 : count;
}

// Emits a strided copy, unless source and target are the same place. Returns false if the two layouts have no common
// axes.
static bool emit_copy(sy_compiler *c, const sy_array_view *to, const sy_expr *load) {
  enum { SHORT_RUN = 16384 };
  int64_t count = sy_product(to->layout.n, to->layout.sizes);
  sy_layout *layouts = SY_NEW(c, sy_layout, 2);
  layouts[0] = to->layout;
  layouts[1] = load->uniform ? sy_layout_line(count, 0) : load->view->layout;
  bool same_layout = sy_layout_equal(&layouts[0], &layouts[1]);
  if (same_layout && to->at.allocation == load->view->at.allocation && sy_same_offset(&to->at, &load->view->at))
    return true;

  sy_copy copy = {.element_bytes = sy_dtype_bytes(to->dtype), .rank = 1, .sizes = {count}};
  for (int i = 0; i < 2; i++) {
    if (!sy_layout_refine(&layouts[i], &copy.rank, copy.sizes)) return false;
  }
  sy_layout_fit(&layouts[0], (sy_ints){copy.rank, copy.sizes}, copy.to_strides);
  sy_layout_fit(&layouts[1], (sy_ints){copy.rank, copy.sizes}, copy.from_strides);
  sy_copy_simplify(&copy);
  int64_t bytes = count * copy.element_bytes;
  bool short_run = same_layout && sy_layout_is_dense(&to->layout) && bytes <= SHORT_RUN;
  sy_plain_copy *plain = SY_NEW(c, sy_plain_copy, 1);
  *plain = (sy_plain_copy){copy, same_layout, short_run ? (size_t)bytes : 0};
  bool elided =
      same_layout && to->at.allocation->alias == load->view->at.allocation && sy_same_offset(&to->at, &load->view->at);
  sy_draft_step *step = sy_emit(c, sy_run_plain_copy, plain, sizeof *plain, 1, 2,
                                elided ? 0 : (double)bytes * (same_layout ? 0.04 : 0.1));
  step->operands[0] = to->at;
  step->operands[1] = load->view->at;
  step->layouts = layouts;
  step->copies = true;
  step->name =
      sy_step_name(c, "%s %s %" PRId64, same_layout ? "copy" : "strided copy", sy_dtypes[to->dtype].name, count);
  return true;
}

void sy_emit_store(sy_compiler *c, const sy_array_view *to, sy_expr *x) {
  x = sy_expr_as(c, x, to->dtype);
  if (x->kind != SY_EXPR_LOAD || !emit_copy(c, to, x)) sy_emit_stores(c, 1, to, &x);
}

// A long reduction with few results is cut into chunks, which threads can share.
enum { CHUNK_ELEMENTS = 1 << 16, MOST_CHUNKS = 64 };

sy_expr *sy_emit_reduction(sy_compiler *c, sy_op op, sy_expr *x, int64_t results, int64_t length,
                           const sy_array_view *destination) {
  sy_dtype dtype = sy_compute_dtype(x->dtype);
  x = sy_expr_as(c, x, dtype);
  if (length == 1) return x;
  sy_array_view out = destination && destination->dtype == dtype && destination->layout.n < SY_MAX_RANK
                          ? *destination
                          : sy_temporary(c, dtype, results);
  sy_array_view repeated = out;
  sy_layout_push(&repeated.layout, length, 0);
  sy_reduction_loop *f = SY_NEW(c, sy_reduction_loop, 1);
  f->along = sy_vector_fold(c->machine->kernels, op, dtype);
  f->across = sy_vector_arithmetic(c->machine->kernels, op, dtype);
  const sy_nest *nest = &f->nest;
  sy_draft_step *step = emit_nest(c, &f->nest, sizeof *f, 1, &repeated, &x, sy_run_reduction_loop);
  f->groups = sy_product(nest->nkept, nest->grid);
  f->length = sy_product(nest->rank - nest->nkept, nest->grid + nest->nkept);
  f->groups_per_tile = sy_items_per_tile(f->groups, nest->nanoseconds);
  f->chunks = 1;
  if (sy_layout_is_dense(&out.layout)) {
    int64_t wanted = sy_min64(MOST_CHUNKS / f->groups, f->length * nest->counts[0] / CHUNK_ELEMENTS);
    f->chunks = sy_max64(1, sy_min64(wanted, f->length / SY_CASCADE_LENGTH));
  }
  if (f->chunks == 1) return sy_expr_load(c, &out);

  // There are too few groups to keep the threads busy. So each chunk gives partial results, and a second reduction
  // joins them.
  f->groups_per_tile = 1;
  f->chunk_bytes = results * sy_dtype_bytes(dtype);
  sy_array_view partial = sy_temporary(c, dtype, f->chunks * results);
  step->operands[0] = partial.at;
  partial.layout = sy_layout_line(results, 1);
  sy_layout_push(&partial.layout, f->chunks, results);
  return sy_emit_reduction(c, op, sy_expr_load(c, &partial), results, f->chunks, &out);
}
