// sort: a stable sort of each row's positions. If the comparator has integer keys, it is a radix sort of those. Any
// other comparator is run for each comparison of a merge sort. Where only the start of each row is used, as in a top-k,
// the rest is not sorted.
#include "host/compiler/lower.h"
#include "host/compiler/routine.h"

enum { INSERTION_RUN = 8, DIGIT_BITS = 8, FEWEST_FOR_RADIX = 64 };

typedef struct entry {
  int64_t key, position;
} entry;

// Its step's operands are the scratch, the n results, the n inputs and the keys; all are [rows, length].
typedef struct sorter {
  int n;
  int *widths;
  int64_t rows, rows_per_tile, length;
  int64_t wanted; // of each row's results; the others stay unwritten
  int64_t held;   // entries that a row needs, with as many to spare
  bool keyed;
  sy_routine routine;
  const char *const *constants;
} sorter;

typedef struct sort_call {
  const sorter *sorter;
  char *const *operands;
} sort_call;

typedef struct judge {
  const sorter *sorter;
  char *const *inputs;
  sy_frame frame;
} judge;

static bool run_comparator(judge *j, const entry *a, const entry *b) {
  const sorter *s = j->sorter;
  for (int64_t i = 0; i < s->n; i++) {
    j->frame.cells[2 * i] = j->inputs[i] + a->position * s->widths[i];
    j->frame.cells[2 * i + 1] = j->inputs[i] + b->position * s->widths[i];
  }
  sy_routine_run(&s->routine, &j->frame, 1);
  return *j->frame.cells[s->routine.results[0]];
}

// There is no judge when there are keys.
static inline bool precedes(judge *j, const entry *a, const entry *b) {
  return j ? run_comparator(j, a, b) : a->key < b->key;
}

static void insertion_sort(judge *j, entry *entries, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    entry moving = entries[i];
    int64_t place = i;
    for (; place > 0 && precedes(j, &moving, &entries[place - 1]); place--) entries[place] = entries[place - 1];
    entries[place] = moving;
  }
}

static void merge(judge *j, const entry *left, const entry *middle, const entry *end, entry *out) {
  const entry *right = middle;
  while (left < middle && right < end) {
    bool takes_right = precedes(j, right, left);
    *out++ = *(takes_right ? right : left);
    right += takes_right;
    left += !takes_right;
  }
  while (left < middle) *out++ = *left++;
  while (right < end) *out++ = *right++;
}

// Gives whichever of the two arrays ends up sorted.
static entry *merge_sort(judge *j, entry *entries, entry *spare, int64_t count) {
  for (int64_t i = 0; i < count; i += INSERTION_RUN) insertion_sort(j, entries + i, sy_min64(INSERTION_RUN, count - i));
  for (int64_t run = INSERTION_RUN; run < count; run *= 2) {
    for (int64_t i = 0; i < count; i += 2 * run) {
      merge(j, entries + i, entries + sy_min64(i + run, count), entries + sy_min64(i + 2 * run, count), spare + i);
    }
    entry *merged = spare;
    spare = entries;
    entries = merged;
  }
  return entries;
}

// Sorts in place, by the leading bits in which the keys differ and then within each bucket.
static void radix_sort(entry *entries, entry *spare, int64_t count) {
  if (count < FEWEST_FOR_RADIX) {
    if (merge_sort(NULL, entries, spare, count) == spare) memcpy(entries, spare, (size_t)count * sizeof *entries);
    return;
  }
  int64_t least = INT64_MAX, most = INT64_MIN, ends[1 << DIGIT_BITS] = {0};
  for (int64_t i = 0; i < count; i++) {
    least = sy_min64(least, entries[i].key);
    most = sy_max64(most, entries[i].key);
  }
  if (least == most) return;
  int shift = (int)sy_max64(64 - __builtin_clzll((uint64_t)most - (uint64_t)least) - DIGIT_BITS, 0);
  for (int64_t i = 0; i < count; i++) ends[((uint64_t)entries[i].key - (uint64_t)least) >> shift]++;
  for (int64_t digit = 0, start = 0; digit < SY_COUNT(ends); digit++) {
    int64_t size = ends[digit];
    ends[digit] = start;
    start += size;
  }
  for (int64_t i = 0; i < count; i++) spare[ends[((uint64_t)entries[i].key - (uint64_t)least) >> shift]++] = entries[i];
  memcpy(entries, spare, (size_t)count * sizeof *entries);
  for (int64_t digit = 0, start = 0; shift && digit < SY_COUNT(ends); start = ends[digit++]) {
    if (ends[digit] - start > 1) radix_sort(entries + start, spare, ends[digit] - start);
  }
}

// Sorts the `wanted` least of a row's keys, and some others. Candidates gather until there are twice as many; then the
// better half is kept, and its last key is the bar for those that follow.
static entry *sort_least(const sorter *s, const int64_t *keys, int64_t first, entry *entries, entry *spare) {
  int64_t count = 0, bar = 0;
  bool barred = false;
  for (int64_t i = first, end = first + s->length; i < end; i++) {
    if (barred && keys[i] >= bar) continue;
    entries[count++] = (entry){keys[i], i};
    if (count < 2 * s->wanted) continue;
    count = s->wanted;
    radix_sort(entries, spare, 2 * count);
    bar = entries[count - 1].key;
    barred = true;
  }
  radix_sort(entries, spare, count);
  return entries;
}

static entry *sort_row(judge *j, int64_t first, entry *entries) {
  const sorter *s = j->sorter;
  if (s->keyed) return sort_least(s, (const int64_t *)j->inputs[s->n], first, entries, entries + s->held);
  for (int64_t i = 0; i < s->length; i++) entries[i] = (entry){0, first + i};
  return merge_sort(j, entries, entries + s->length, s->length);
}

static void sort_tile(const void *context, int64_t tile, int worker) {
  const sort_call *call = context;
  const sorter *s = call->sorter;
  char *const *results = call->operands + 1;
  judge j;
  j.sorter = s;
  j.inputs = results + s->n;
  if (!s->keyed) sy_routine_open_region(&s->routine, s->constants, &j.frame, 1);
  entry *entries = (entry *)call->operands[0] + (s->rows_per_tile < s->rows ? 2 * s->held * worker : 0);
  for (int64_t row = tile * s->rows_per_tile; row < sy_min64(s->rows, (tile + 1) * s->rows_per_tile); row++) {
    int64_t first = row * s->length;
    const entry *sorted = sort_row(&j, first, entries);
    for (int k = 0; k < s->n; k++) {
      int64_t width = s->widths[k];
      for (int64_t i = 0; i < s->wanted; i++) {
        memcpy(results[k] + (first + i) * width, j.inputs[k] + sorted[i].position * width, (size_t)width);
      }
    }
  }
}

static void run_sort(const sy_machine *machine, const void *params, char *const *operands) {
  sort_call call = {params, operands};
  sy_pool_run(machine->pool, sort_tile, &call, sy_ceil_div(call.sorter->rows, call.sorter->rows_per_tile));
}

// How far along `dim` the results are read.
static int64_t wanted_length(const sy_compiler *c, const sy_node *node, int dim) {
  int64_t wanted = 1;
  for (int i = 0; i < node->nresults; i++) {
    const sy_fact *fact = sy_fact_of(c, node->results[i]);
    if (!fact->uses) continue;
    const sy_node *user = node->func->nodes[fact->last_user];
    if (fact->uses > 1 || user->op != SY_OP_SLICE) return node->type.dims[dim];
    wanted = sy_max64(wanted, user->attrs[SY_SLICE_LIMIT].v[dim]);
  }
  return wanted;
}

void sy_lower_sort(sy_compiler *c, const sy_node *node) {
  int n = node->nresults, rank = node->type.rank, dim = (int)sy_attr(node, SY_DIM);
  int64_t count = sy_type_count(&node->type), swap[SY_MAX_RANK];
  for (int d = 0; d < rank; d++) swap[d] = d == dim ? rank - 1 : d == rank - 1 ? dim : d;
  sorter *s = SY_NEW(c, sorter, 1);
  *s = (sorter){n, SY_KEEP(c, int, n), count / node->type.dims[dim], .length = node->type.dims[dim]};
  s->wanted = wanted_length(c, node, dim);
  sy_address *operands = SY_NEW(c, sy_address, 2 * n + 2);
  sy_expr **sides = SY_NEW(c, sy_expr *, 2 * n);
  sy_dtype *dtypes = SY_NEW(c, sy_dtype, 2 * n);
  for (int64_t i = 0; i < n; i++) {
    sy_dtype dtype = node->args[i]->type.dtype;
    sy_move move = sy_move_transpose(&node->type, (sy_ints){rank, swap});
    sy_value rows = sy_value_move(c, sy_value_of(c, node->args[i]), &move);
    sy_view in = sy_dense_view_of(c, &rows, dtype);
    sy_view out = dim == rank - 1 ? sy_dense_home(c, node->results[i]) : sy_temporary(c, dtype, count);
    operands[1 + i] = out.at;
    operands[1 + n + i] = in.at;
    sides[2 * i] = sides[2 * i + 1] = sy_expr_load(c, &in);
    dtypes[2 * i] = dtypes[2 * i + 1] = dtype;
    s->widths[i] = sy_dtype_bytes(dtype);
    move = sy_move_transpose(&rows.type, (sy_ints){rank, swap});
    sy_view_move(c, &out, &move);
    sy_set_loaded(c, node->results[i], &out);
  }
  sy_value keys = {sy_type_of(SY_I64, SY_INTS(count)), sy_sort_keys(c, node->body, sides)};
  s->keyed = keys.expr != NULL;
  s->held = s->keyed ? sy_min64(s->length, 2 * s->wanted) : s->length;
  if (s->keyed) {
    operands[1 + n + n] = sy_dense_view_of(c, &keys, SY_I64).at;
  } else {
    s->routine = sy_routine_of_region(c, node->body, dtypes, (sy_dtype[]){SY_BOOL}, &s->constants);
  }
  double nanoseconds =
      s->keyed ? (double)count + 40.0 * (double)(s->rows * sy_min64(s->length, 8 * s->wanted)) : 300.0 * (double)count;
  s->rows_per_tile = sy_items_per_tile(s->rows, nanoseconds);
  int64_t workers = s->rows_per_tile < s->rows ? sy_pool_threads(c->machine->pool) : 1;
  operands[0] = sy_scratch(c, (size_t)(workers * 2 * s->held) * sizeof(entry));
  sy_step *step = sy_emit(c, run_sort, s, sizeof *s, 1 + n, 2 * n + 2, nanoseconds);
  memcpy(step->operands, operands, (size_t)step->noperands * sizeof *operands);
}
