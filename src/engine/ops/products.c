// Products and attention of any rank, which are reshaped to fit the lowered ops of fixed rank.
#include <math.h>

#include "engine/ops/player.h"

static sy_ints leading(sy_ints sizes, int dropped) {
  return (sy_ints){sizes.n > dropped ? sizes.n - dropped : 0, sizes.v};
}

// Broadcasts all but the last `kept` dimensions to `batch`, and makes them one. Missing dimensions have size 1.
static sy_term fold_batch(sy_player *p, sy_term x, const sy_list *batch, int kept) {
  sy_ints old = sy_term_sizes(&x);
  sy_list wide = *batch, folded = sy_repeated(1, sy_product(batch->n, batch->v));
  for (int d = old.n - kept; d < old.n; d++) {
    sy_push(&wide, d < 0 ? 1 : old.v[d]);
    sy_push(&folded, d < 0 ? 1 : old.v[d]);
  }
  return sy_reshaped(p, sy_expanded(p, x, SY_VIEW(wide)), SY_VIEW(folded));
}

static sy_term play_matmul(sy_player *p, const sy_term *a) {
  sy_ints left = sy_term_sizes(&a[0]), right = sy_term_sizes(&a[1]);
  SY_REQUIRE(p, left.n > 0 && right.n > 0, "both operands must have at least one dimension");
  sy_list sizes = sy_broadcast_together(p, leading(left, 2), leading(right, 2));
  sy_term y;
  if (right.n <= 2) {
    sy_term rows = sy_reshaped(p, a[0], SY_INTS(sy_product(left.n - 1, left.v), left.v[left.n - 1]));
    y = SY_PLAY(p, right.n == 1 ? "mv" : "mm", rows, a[1]);
  } else {
    y = SY_PLAY(p, "bmm", fold_batch(p, a[0], &sizes, 2), fold_batch(p, a[1], &sizes, 2));
  }
  if (left.n > 1) sy_push(&sizes, left.v[left.n - 2]);
  if (right.n > 1) sy_push(&sizes, right.v[right.n - 1]);
  return sy_reshaped(p, y, SY_VIEW(sizes));
}

static sy_term play_outer(sy_player *p, const sy_term *a) {
  SY_REQUIRE(p, a[0].tensor.rank == 1 && a[1].tensor.rank == 1, "both operands must be vectors");
  return SY_PLAY(p, "mul.Tensor", SY_PLAY(p, "unsqueeze", a[0], sy_term_int(1)), a[1]);
}

enum { QUERY, KEY, VALUE, MASK, DROPOUT, CAUSAL, SCALE, GROUPED };

static int64_t heads_of(const sy_term *x) { return x->tensor.rank < 3 ? 1 : x->tensor.sizes[x->tensor.rank - 3]; }

static sy_term with_heads(sy_player *p, sy_term x, const sy_list *batch, int64_t heads) {
  return sy_expanded(p, fold_batch(p, x, batch, 3), SY_INTS(-1, heads, -1, -1));
}

static sy_term as_bias(sy_player *p, sy_term mask, sy_dtype dtype, const sy_list *batch) {
  if (sy_is_none(&mask)) return mask;
  if (mask.tensor.dtype == SY_BOOL) {
    sy_term never = SY_PLAY(p, "scalar_tensor", sy_term_real(-INFINITY), sy_term_dtype(dtype));
    mask = SY_PLAY(p, "where.self", mask, sy_term_real(0), never);
  }
  return batch->n > 1 && mask.tensor.rank > 3 ? fold_batch(p, mask, batch, 3) : mask;
}

static sy_term play_attention(sy_player *p, const sy_term *a) {
  if (sy_real_of(&a[DROPOUT]) != 0) return sy_refuse(p, SY_UNIMPLEMENTED, "it is not lowered with dropout");
  sy_list batch = {0};
  bool has_heads = false;
  for (int i = QUERY; i <= VALUE; i++) {
    SY_REQUIRE(p, a[i].tensor.rank >= 2, "query, key and value must have at least two dimensions");
    batch = sy_broadcast_together(p, SY_VIEW(batch), leading(sy_term_sizes(&a[i]), 3));
    has_heads = has_heads || a[i].tensor.rank > 2;
  }
  int64_t shared = sy_max64(heads_of(&a[KEY]), heads_of(&a[VALUE]));
  int64_t heads = heads_of(&a[QUERY]) == 1 ? shared : heads_of(&a[QUERY]);
  sy_term q = with_heads(p, a[QUERY], &batch, heads), k = with_heads(p, a[KEY], &batch, shared);
  sy_term v = with_heads(p, a[VALUE], &batch, shared), bias = as_bias(p, a[MASK], a[QUERY].tensor.dtype, &batch);
  sy_term y =
      sy_item(p, SY_PLAY(p, p->row->other, q, k, v, bias, a[DROPOUT], a[CAUSAL], sy_term_bool(false), a[SCALE]), 0);
  if (p->error) return y;
  sy_extend(&batch, 2 + has_heads, y.tensor.sizes + 2 - has_heads);
  return sy_reshaped(p, y, SY_VIEW(batch));
}

// An operand of einsum, with a label for each dimension: a letter, or for the ellipsis a count from its end.
typedef struct labelled {
  sy_term x;
  sy_list labels;
} labelled;

// Reads labels up to a comma, an arrow or the end. A `rank` of -1 gives the ellipsis *widest dimensions.
static sy_list read_labels(sy_player *p, const char **text, int rank, int *widest) {
  size_t length = strcspn(*text, ",-");
  int letters = 0;
  for (size_t i = 0; i < length && letters <= SY_MAX_RANK; i++) letters += !strchr(". ", (*text)[i]);
  int hidden = rank < 0 ? *widest : rank - letters;
  sy_list labels = {0};
  for (const char *end = *text + length; *text < end; ++*text) {
    if (strncmp(*text, "...", 3) == 0) {
      for (int d = hidden; d > 0; d--) sy_push(&labels, d);
      if (hidden > *widest) *widest = hidden;
      *text += 2;
    } else if (**text != ' ') {
      if (**text < 'A' || **text > 'z') sy_refuse(p, SY_INVALID, "a label is not a letter");
      sy_push(&labels, **text);
    }
  }
  if (rank >= 0 && labels.n != rank) sy_refuse(p, SY_INVALID, "the equation does not match its operands");
  return labels;
}

static int place_of(const sy_list *labels, int64_t label) {
  for (int i = 0; i < labels->n; i++) {
    if (labels->v[i] == label) return i;
  }
  return -1;
}

// Takes the diagonal where a label repeats, and sums over the labels that `needed` lacks.
static labelled reduce_to(sy_player *p, labelled in, const bool *needed) {
  for (int d = in.labels.n - 1; d >= 0 && !p->error; d--) {
    int first = place_of(&in.labels, in.labels.v[d]);
    if (first == d && needed[in.labels.v[d]]) continue;
    if (first == d) {
      in.x = SY_PLAY(p, "sum.dim_IntList", in.x, sy_term_int(d), sy_term_bool(false), sy_term_dtype(in.x.tensor.dtype));
    } else {
      in.x = SY_PLAY(p, "diagonal", in.x, sy_term_int(0), sy_term_int(first), sy_term_int(d));
      in.x = SY_PLAY(p, "movedim.int", in.x, sy_term_int(-1), sy_term_int(first));
    }
    memmove(&in.labels.v[d], &in.labels.v[d + 1], (size_t)(--in.labels.n - d) * sizeof *in.labels.v);
  }
  return in;
}

static sy_term arranged(sy_player *p, const labelled *in, const sy_list *labels) {
  sy_list order = {0};
  for (int i = 0; i < labels->n; i++) {
    sy_push(&order, place_of(&in->labels, labels->v[i]));
    if (order.v[i] < 0) return sy_refuse(p, SY_INVALID, "a label of the result is in no operand");
  }
  return sy_permuted(p, in->x, SY_VIEW(order));
}

// Some labels with their sizes.
typedef struct group {
  sy_list labels, sizes;
} group;

static group joined(const group *first, const group *second, const group *third) {
  group all = *first;
  for (int i = 0; i < 2; i++) {
    const group *next = i ? third : second;
    sy_extend(&all.labels, next->labels.n, next->labels.v);
    sy_extend(&all.sizes, next->sizes.n, next->sizes.v);
  }
  return all;
}

static sy_term as_matrices(sy_player *p, const labelled *in, const group *batch, const group *rows,
                           const group *columns) {
  group all = joined(batch, rows, columns);
  sy_term x = sy_expanded(p, arranged(p, in, &all.labels), SY_VIEW(all.sizes));
  if (p->error) return x;
  return sy_reshaped(p, x,
                     SY_INTS(sy_product(batch->sizes.n, batch->sizes.v), sy_product(rows->sizes.n, rows->sizes.v),
                             sy_product(columns->sizes.n, columns->sizes.v)));
}

static labelled contract(sy_player *p, const labelled *a, const labelled *b, const bool *needed) {
  group batch = {0}, rows = {0}, inner = {0}, columns = {0};
  for (int i = 0; i < a->labels.n + b->labels.n; i++) {
    int64_t label = i < a->labels.n ? a->labels.v[i] : b->labels.v[i - a->labels.n];
    int in_a = place_of(&a->labels, label), in_b = place_of(&b->labels, label);
    if (i >= a->labels.n && in_a >= 0) continue;
    int64_t size = in_a < 0 ? 1 : a->x.tensor.sizes[in_a];
    group *g = in_a < 0 ? &columns : in_b < 0 ? &rows : needed[label] ? &batch : &inner;
    sy_push(&g->labels, label);
    sy_push(&g->sizes, size == 1 && in_b >= 0 ? b->x.tensor.sizes[in_b] : size);
  }
  sy_term y = SY_PLAY(p, inner.labels.n ? "bmm" : "mul.Tensor", as_matrices(p, a, &batch, &rows, &inner),
                      as_matrices(p, b, &batch, &inner, &columns));
  group all = joined(&batch, &rows, &columns);
  return (labelled){sy_reshaped(p, y, SY_VIEW(all.sizes)), all.labels};
}

enum { LABELS = 'z' + 1 };

static void mark(const sy_list *labels, bool *marks) {
  for (int i = 0; i < labels->n; i++) marks[labels->v[i]] = true;
}

// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
static sy_list implied_labels(const labelled *operands, int count, int widest) {
  sy_list labels = {0};
  for (int d = widest; d > 0; d--) sy_push(&labels, d);
  for (int letter = 'A'; letter < LABELS; letter++) {
    int uses = 0;
    for (int i = 0; i < count; i++) {
      for (int d = 0; d < operands[i].labels.n; d++) uses += operands[i].labels.v[d] == letter;
    }
    if (uses == 1) sy_push(&labels, letter);
  }
  return labels;
}

// The operands are contracted from left to right.
static sy_term play_einsum(sy_player *p, const sy_term *a) {
  const char *text = a[0].text;
  int count = a[1].count, widest = 0;
  SY_REQUIRE(p, count > 0 && count <= SY_MAX_INPUTS, "it takes from 1 to %d operands", SY_MAX_INPUTS);
  labelled operands[SY_MAX_INPUTS];
  for (int i = 0; i < count; i++) {
    SY_REQUIRE(p, i == 0 || *text++ == ',', "the equation does not match its operands");
    operands[i] = (labelled){a[1].items[i], read_labels(p, &text, a[1].items[i].tensor.rank, &widest)};
  }
  bool arrow = strncmp(text, "->", 2) == 0;
  text += arrow ? 2 : 0;
  sy_list result = arrow ? read_labels(p, &text, -1, &widest) : implied_labels(operands, count, widest);
  SY_REQUIRE(p, !*text, "the equation does not match its operands");
  labelled y = operands[0];
  for (int i = 1; i <= count && !p->error; i++) {
    bool later[LABELS] = {false}, for_left[LABELS], for_right[LABELS];
    mark(&result, later);
    for (int j = i + 1; j < count; j++) mark(&operands[j].labels, later);
    if (i == count) {
      y = reduce_to(p, y, later);
      break;
    }
    mark(&operands[i].labels, memcpy(for_left, later, sizeof later));
    mark(&y.labels, memcpy(for_right, later, sizeof later));
    labelled left = reduce_to(p, y, for_left), right = reduce_to(p, operands[i], for_right);
    if (!p->error) y = contract(p, &left, &right, later);
  }
  return arranged(p, &y, &result);
}

const sy_engine_row sy_product_rows[] = {
    {"matmul linalg_matmul", "Tensor self, Tensor other", .play = play_matmul},
    {"outer", "Tensor self, Tensor vec2", .play = play_outer},
    {"scaled_dot_product_attention",
     "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, float dropout_p, bool is_causal, float? scale, "
     "bool enable_gqa",
     play_attention, .other = "_scaled_dot_product_fused_attention_overrideable"},
    {"einsum", "str equation, Tensor[] tensors, unused int[]? path", .play = play_einsum},
    {0},
};
