#include "base/chip.h"

#include <stdio.h>

#define GIB(count) ((int64_t)((count) * (1 << 20)) << 10)

const sy_chip sy_chips[SY_CHIP_COUNT] = {
    {"v3", 0x0027, 2, 1, 4, 2, GIB(15.48), 2},  {"v4", 0x005e, 1, 1, 4, 3, GIB(30.75), 1},
    {"v5e", 0x0063, 1, 1, 8, 2, GIB(15.75), 1}, {"v5p", 0x0062, 1, 1, 4, 3, GIB(95.73), 1},
    {"v6e", 0x006f, 1, 1, 8, 2, GIB(31.24), 1}, {"v7x", 0x0076, 2, 2, 8, 3, GIB(94.74), 1},
};

enum { LANES = 128, ROWS = 8, WORD = 4 };

sy_error *sy_chip_find(const char *name, const sy_chip **out) {
  char names[8 * SY_CHIP_COUNT];
  for (int i = 0, at = 0; i < SY_CHIP_COUNT; i++) {
    if (strcmp(name, sy_chips[i].name) == 0) {
      *out = &sy_chips[i];
      return NULL;
    }
    at += snprintf(names + at, sizeof names - (size_t)at, "%s%s", i ? ", " : "", sy_chips[i].name);
  }
  return sy_errorf(SY_INVALID, "there is no chip \"%s\"; the chips are %s", name, names);
}

// Each larger slice doubles the shortest axis of the one before, or the last such axis if several are equally short.
// Up to four chips always lie in a plane, even where the mesh has three axes.
bool sy_chip_mesh(const sy_chip *chip, int ranks, int64_t mesh[SY_MESH_AXES]) {
  if (ranks > 1 && ranks % chip->ranks) return false;
  int64_t chips = sy_ceil_div(ranks, chip->ranks);
  mesh[0] = mesh[1] = mesh[2] = 1;
  for (int64_t count = 1; count < chips; count *= 2) {
    int shortest = count < 4 ? 1 : chip->axes - 1;
    for (int i = shortest - 1; i >= 0; i--) shortest = mesh[i] < mesh[shortest] ? i : shortest;
    mesh[shortest] *= 2;
  }
  return sy_product(SY_MESH_AXES, mesh) == chips && (chips != 2 || chip->axes == SY_MESH_AXES);
}

// Rounds a size up to whole tiles. A size of less than one tile is rounded only to the next power of two.
static int64_t pad(int64_t size, int64_t least, int64_t tile) {
  while (least < size && least < tile) least *= 2;
  return sy_round_up(size, least);
}

static int64_t times(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

int64_t sy_chip_padded_bytes(const sy_chip *chip, const sy_type *type) {
  int64_t count = sy_type_count(type), bytes = sy_dtype_bytes(type->dtype), best = INT64_MAX;
  if (!count) return 0;
  // Narrow elements share a word with those of the next rows. Wide ones are split into arrays of words.
  int64_t least_rows = chip->least_rows * sy_max64(1, WORD / bytes);
  if (type->rank < 2) return pad(count, least_rows * LANES, (int64_t)ROWS * LANES) * bytes;
  for (int i = 0; i < type->rank; i++) {
    for (int j = 0; j < type->rank; j++) {
      if (i == j) continue;
      int64_t columns = type->dims[i], rows = type->dims[j];
      int64_t plane = times(sy_round_up(columns, LANES), pad(rows, least_rows, ROWS));
      best = sy_min64(best, times(plane, count / columns / rows * bytes));
    }
  }
  return best;
}
