#include "host/exec/ops/sort.h"

enum { INSERTION_RUN = 8, DIGIT_BITS = 8, FEWEST_FOR_RADIX = 64, MOST_INSERTED = 24 };

typedef struct sort_call {
  const sy_sort_step *sort;
  char *const *operands;
} sort_call;

typedef struct comparator {
  const sy_sort_step *sort;
  char *const *inputs;
  sy_frame frame;
} comparator;

static bool run_comparator(comparator *order, const sy_sort_entry *a, const sy_sort_entry *b) {
  const sy_sort_step *s = order->sort;
  for (int64_t i = 0; i < s->n; i++) {
    order->frame.regs[2 * i] = order->inputs[i] + a->position * s->widths[i];
    order->frame.regs[2 * i + 1] = order->inputs[i] + b->position * s->widths[i];
  }
  sy_routine_run(&s->routine, &order->frame, 1);
  return *order->frame.regs[s->routine.results[0]];
}

// `order` is NULL if the entries have keys.
static inline bool precedes(comparator *order, const sy_sort_entry *a, const sy_sort_entry *b) {
  return order ? run_comparator(order, a, b) : a->key < b->key;
}

static void insertion_sort(comparator *order, sy_sort_entry *entries, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    sy_sort_entry moving = entries[i];
    int64_t place = i;
    for (; place > 0 && precedes(order, &moving, &entries[place - 1]); place--) entries[place] = entries[place - 1];
    entries[place] = moving;
  }
}

static void merge(comparator *order, const sy_sort_entry *left, const sy_sort_entry *middle, const sy_sort_entry *end,
                  sy_sort_entry *out) {
  const sy_sort_entry *right = middle;
  while (left < middle && right < end) {
    bool takes_right = precedes(order, right, left);
    *out++ = *(takes_right ? right : left);
    right += takes_right;
    left += !takes_right;
  }
  while (left < middle) *out++ = *left++;
  while (right < end) *out++ = *right++;
}

// Sorts the entries, and returns whichever of the two arrays holds the sorted ones.
static sy_sort_entry *merge_sort(comparator *order, sy_sort_entry *entries, sy_sort_entry *spare, int64_t count) {
  for (int64_t i = 0; i < count; i += INSERTION_RUN)
    insertion_sort(order, entries + i, sy_min64(INSERTION_RUN, count - i));
  for (int64_t run = INSERTION_RUN; run < count; run *= 2) {
    for (int64_t i = 0; i < count; i += 2 * run) {
      merge(order, entries + i, entries + sy_min64(i + run, count), entries + sy_min64(i + 2 * run, count), spare + i);
    }
    sy_sort_entry *merged = spare;
    spare = entries;
    entries = merged;
  }
  return entries;
}

// Sorts in place, by the leading bits in which the keys differ and then within each bucket.
static void radix_sort(sy_sort_entry *entries, sy_sort_entry *spare, int64_t count) {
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

// Sorts a set of a row's keys that includes the `wanted` least. Candidates gather until there are twice as many as
// wanted. Then the smaller half is kept, and its last key is the threshold for those that follow.
static sy_sort_entry *sort_least(const sy_sort_step *s, const int64_t *keys, int64_t first, sy_sort_entry *entries,
                                 sy_sort_entry *spare) {
  int64_t count = 0, bar = 0;
  bool barred = false;
  for (int64_t i = first, end = first + s->length; i < end; i++) {
    if (barred && keys[i] >= bar) continue;
    entries[count++] = (sy_sort_entry){keys[i], i};
    if (count < 2 * s->wanted) continue;
    count = s->wanted;
    radix_sort(entries, spare, 2 * count);
    bar = entries[count - 1].key;
    barred = true;
  }
  radix_sort(entries, spare, count);
  return entries;
}

// The same for a few wanted keys, which are kept in order all along.
static sy_sort_entry *insert_least(const sy_sort_step *s, const int64_t *keys, int64_t first, sy_sort_entry *entries) {
  const int64_t wanted = s->wanted;
  for (int64_t i = 0; i < wanted; i++) entries[i] = (sy_sort_entry){keys[first + i], first + i};
  insertion_sort(NULL, entries, wanted);
  for (int64_t i = first + wanted, end = first + s->length, bar = entries[wanted - 1].key; i < end; i++) {
    if (__builtin_expect(keys[i] >= bar, 1)) continue;
    int64_t place = wanted - 1;
    for (; place > 0 && keys[i] < entries[place - 1].key; place--) entries[place] = entries[place - 1];
    entries[place] = (sy_sort_entry){keys[i], i};
    bar = entries[wanted - 1].key;
  }
  return entries;
}

static sy_sort_entry *sort_row(comparator *order, int64_t first, sy_sort_entry *entries) {
  const sy_sort_step *s = order->sort;
  if (s->keyed && s->wanted <= MOST_INSERTED)
    return insert_least(s, (const int64_t *)order->inputs[s->n], first, entries);
  if (s->keyed) return sort_least(s, (const int64_t *)order->inputs[s->n], first, entries, entries + s->held);
  for (int64_t i = 0; i < s->length; i++) entries[i] = (sy_sort_entry){0, first + i};
  return merge_sort(order, entries, entries + s->length, s->length);
}

static inline void permute(char *to, const char *from, const sy_sort_entry *sorted, int64_t count, int64_t width) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * width, from + sorted[i].position * width, (size_t)width);
}

static void sort_tile(const void *context, int64_t tile, int worker) {
  const sort_call *call = context;
  const sy_sort_step *s = call->sort;
  char *const *results = call->operands + 1;
  comparator order;
  order.sort = s;
  order.inputs = results + s->n;
  if (!s->keyed) sy_routine_open_region(&s->routine, s->constants, &order.frame, 1);
  sy_sort_entry *entries = (sy_sort_entry *)call->operands[0] + (s->rows_per_tile < s->rows ? 2 * s->held * worker : 0);
  for (int64_t row = tile * s->rows_per_tile; row < sy_min64(s->rows, (tile + 1) * s->rows_per_tile); row++) {
    int64_t first = row * s->length;
    const sy_sort_entry *sorted = sort_row(&order, first, entries);
    for (int k = 0; k < s->n; k++) {
      if (!results[k]) continue;
      char *to = results[k] + first * s->widths[k];
      switch (s->widths[k]) {
      case 2: permute(to, order.inputs[k], sorted, s->wanted, 2); break;
      case 4: permute(to, order.inputs[k], sorted, s->wanted, 4); break;
      case 8: permute(to, order.inputs[k], sorted, s->wanted, 8); break;
      default: permute(to, order.inputs[k], sorted, s->wanted, s->widths[k]);
      }
    }
  }
}

void sy_run_sort(const sy_machine *machine, const void *params, char *const *operands) {
  sort_call call = {params, operands};
  sy_pool_run(machine->pool, sort_tile, &call, sy_ceil_div(call.sort->rows, call.sort->rows_per_tile));
}
