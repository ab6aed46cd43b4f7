// Ops that PyTorch builds from views and copies: splitting, repeating and the like.
#include "engine/ops/player.h"

static int64_t size_along(sy_player *p, const sy_term *x, const sy_term *dim) {
  sy_term size = SY_PLAY(p, "sym_size.int", *x, *dim);
  return p->error ? 0 : sy_whole(&size);
}

static sy_term *room_for_tuple(sy_player *p, int64_t count) {
  if (count > SY_MAX_ITEMS)
    sy_refuse(p, SY_INVALID, "it gives %" PRId64 " tensors, and the limit is %d", count, SY_MAX_ITEMS);
  return p->error ? NULL : sy_player_alloc(p, count, sizeof(sy_term));
}

enum { BY_LENGTH, BY_COUNT };

static sy_term play_split(sy_player *p, const sy_term *a) {
  int64_t size = size_along(p, &a[0], &a[2]), given = sy_whole(&a[1]);
  bool by_count = p->row->variant == BY_COUNT;
  SY_REQUIRE(p, given > 0 || (given == 0 && size == 0 && !by_count), "a tensor cannot be split by %" PRId64, given);
  int64_t length = size == 0 ? 0 : by_count ? (size - 1) / given + 1 : sy_min64(given, size);
  int64_t count = length ? sy_ceil_div(size, length) : by_count ? given : 1;
  sy_term *parts = room_for_tuple(p, count);
  for (int64_t i = 0; parts && i < count; i++) {
    parts[i] =
        SY_PLAY(p, "narrow", a[0], a[2], sy_term_int(i * length), sy_term_int(sy_min64(length, size - i * length)));
  }
  return sy_term_list((int)count, parts);
}

static sy_term play_split_by_sizes(sy_player *p, const sy_term *a) {
  SY_REQUIRE(p, a[1].kind == SY_TERM_LIST, "the sizes must be a list");
  int64_t size = size_along(p, &a[0], &a[2]), start = 0;
  sy_term *parts = room_for_tuple(p, a[1].count);
  for (int i = 0; parts && i < a[1].count; i++) {
    parts[i] = SY_PLAY(p, "narrow", a[0], a[2], sy_term_int(start), a[1].items[i]);
    if (!p->error) start += sy_whole(&a[1].items[i]);
  }
  SY_REQUIRE(p, start == size, "the sizes add up to %" PRId64 ", not %" PRId64, start, size);
  return sy_term_list(a[1].count, parts);
}

static sy_term play_unbind(sy_player *p, const sy_term *a) {
  int64_t count = size_along(p, &a[0], &a[1]);
  sy_term *parts = room_for_tuple(p, count);
  for (int i = 0; parts && i < count; i++) parts[i] = SY_PLAY(p, "select.int", a[0], a[1], sy_term_int(i));
  return sy_term_list((int)count, parts);
}

static sy_term play_broadcast(sy_player *p, const sy_term *a) {
  sy_list sizes = {0};
  for (int i = 0; i < a[0].count; i++) sizes = sy_broadcast_together(p, SY_VIEW(sizes), sy_term_sizes(&a[0].items[i]));
  sy_term *all = room_for_tuple(p, a[0].count);
  for (int i = 0; all && i < a[0].count; i++) all[i] = sy_expanded(p, a[0].items[i], SY_VIEW(sizes));
  return sy_term_list(a[0].count, all);
}

static sy_term play_meshgrid(sy_player *p, const sy_term *a) {
  int count = a[0].count;
  SY_REQUIRE(p, count <= SY_MAX_TENSOR_RANK, "there are too many tensors");
  bool swapped = count >= 2 && !sy_is_none(&a[1]) && strcmp(a[1].text, "xy") == 0;
  sy_term lines[SY_MAX_TENSOR_RANK];
  for (int i = 0; i < count; i++) {
    sy_list sizes = sy_repeated(count, 1);
    sizes.v[swapped && i < 2 ? 1 - i : i] = sy_numel(&a[0].items[i].tensor);
    lines[i] = sy_reshaped(p, a[0].items[i], SY_VIEW(sizes));
  }
  return SY_PLAY(p, "broadcast_tensors", sy_term_list(count, lines));
}

static sy_term play_repeat_each(sy_player *p, const sy_term *a) {
  sy_term x = sy_is_none(&a[2]) ? SY_PLAY(p, "ravel", a[0]) : a[0];
  int dim = sy_dim(p, sy_whole_or(&a[2], 0), x.tensor.rank);
  SY_REQUIRE(p, sy_whole(&a[1]) >= 0, "the number of repeats is negative");
  sy_list sizes = sy_repeated(x.tensor.rank + 1, -1);
  sizes.v[dim + 1] = sy_whole(&a[1]);
  x = sy_expanded(p, SY_PLAY(p, "unsqueeze", x, sy_term_int(dim + 1)), SY_VIEW(sizes));
  x = SY_PLAY(p, "clone", x, sy_term_format(SY_CONTIGUOUS));
  return SY_PLAY(p, "flatten.using_ints", x, sy_term_int(dim), sy_term_int(dim + 1));
}

static sy_term play_tile(sy_player *p, const sy_term *a) {
  sy_list given = sy_wholes(&a[1]), times = sy_repeated(a[0].tensor.rank - given.n, 1);
  sy_extend(&times, given.n, given.v);
  return SY_PLAY(p, "repeat", a[0], sy_term_ints(p, SY_VIEW(times)));
}

enum { TO_SPACE, TO_CHANNELS };

static sy_term play_shuffle(sy_player *p, const sy_term *a) {
  sy_ints old = sy_term_sizes(&a[0]);
  int64_t r = sy_whole(&a[1]);
  SY_REQUIRE(p, old.n >= 3 && r > 0 && r < 1024, "a tensor of %s cannot be shuffled by %" PRId64, sy_show(old).text, r);
  int64_t n = sy_product(old.n - 3, old.v), c = old.v[old.n - 3], h = old.v[old.n - 2], w = old.v[old.n - 1];
  bool to_space = p->row->variant == TO_SPACE;
  sy_term x = sy_reshaped(p, a[0], to_space ? SY_INTS(n, c / (r * r), r, r, h, w) : SY_INTS(n, c, h / r, r, w / r, r));
  x = sy_permuted(p, x, to_space ? SY_INTS(0, 1, 4, 2, 5, 3) : SY_INTS(0, 1, 3, 5, 2, 4));
  sy_list sizes = sy_list_of((sy_ints){old.n - 3, old.v});
  sy_extend(&sizes, 3, (to_space ? SY_INTS(c / (r * r), h * r, w * r) : SY_INTS(c * r * r, h / r, w / r)).v);
  return sy_reshaped(p, SY_PLAY(p, "clone", x, sy_term_format(SY_CONTIGUOUS)), SY_VIEW(sizes));
}

// Copies the first argument, and writes the second into a view of the copy. The row's `other` op makes that view from
// the remaining arguments.
static sy_term play_scatter(sy_player *p, const sy_term *a) {
  sy_term args[SY_MAX_INPUTS] = {SY_PLAY(p, "clone", a[0]), a[2], a[3], a[4], a[5]};
  SY_PLAY(p, "copy_", sy_play_other(p, args), a[1]);
  return args[0];
}

const sy_engine_row sy_arrangement_rows[] = {
    {"split.Tensor unsafe_split.Tensor", "Tensor self, int split_size, int dim -> (Tensor[])", play_split,
     .variant = BY_LENGTH},
    {"chunk unsafe_chunk", "Tensor self, int chunks, int dim -> (Tensor[])", play_split, .variant = BY_COUNT},
    {"split.sizes", "Tensor self, int[] split_size, int dim -> (Tensor[])", .play = play_split_by_sizes},
    {"split_with_sizes", "Tensor self, int[] split_sizes, int dim -> (Tensor[])", .play = play_split_by_sizes},
    {"unbind.int", "Tensor self, int dim -> (Tensor[])", .play = play_unbind},
    {"broadcast_tensors", "Tensor[] tensors -> (Tensor[])", .play = play_broadcast},
    {"meshgrid", "Tensor[] tensors -> (Tensor[])", .play = play_meshgrid},
    {"meshgrid.indexing", "Tensor[] tensors, str indexing -> (Tensor[])", .play = play_meshgrid},
    {"repeat_interleave.self_int", "Tensor self, int repeats, int? dim, int? output_size", .play = play_repeat_each},
    {"tile", "Tensor self, int[] dims", .play = play_tile},
    {"pixel_shuffle", "Tensor self, int upscale_factor", play_shuffle, .variant = TO_SPACE},
    {"pixel_unshuffle", "Tensor self, int downscale_factor", play_shuffle, .variant = TO_CHANNELS},
    {"slice_scatter", "Tensor self, Tensor src, int dim, int? start, int? end, int step", play_scatter,
     .other = "slice.Tensor"},
    {"select_scatter", "Tensor self, Tensor src, int dim, int index", play_scatter, .other = "select.int"},
    {"diagonal_scatter", "Tensor self, Tensor src, int offset, int dim1, int dim2", play_scatter, .other = "diagonal"},
    {"concat concatenate", "Tensor[] tensors, int dim", sy_play_other, .other = "cat"},
    {0},
};
