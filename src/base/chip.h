// The kinds of TPU, and how much of their memory an array takes.
#pragma once

#include "base/error.h"
#include "base/type.h"

typedef struct sy_chip {
  const char *name;
  int pci_id;            // under Google's vendor id
  int devices;           // how many PJRT devices one chip has
  int ranks;             // how many processes can share one chip
  int host_ranks;        // how many ranks the largest host has room for
  int axes;              // how many axes the mesh of chips has
  int64_t device_memory; // the limit that libtpu 0.0.55 names when it refuses a program as too large
  int least_rows;        // the fewest rows of 128 words that a tile has
} sy_chip;

enum { SY_CHIP_COUNT = 6, SY_MESH_AXES = 3 };
extern const sy_chip sy_chips[SY_CHIP_COUNT];

sy_error *sy_chip_find(const char *name, const sy_chip **out);
// The chips along each axis of the usual slice with so many ranks. False if there is none.
bool sy_chip_mesh(const sy_chip *chip, int ranks, int64_t mesh[SY_MESH_AXES]);
// The array's bytes in tiles of 8x128, with its dimensions in the order that wastes least, as the compiler lays it out.
// INT64_MAX if they are more than that.
int64_t sy_chip_padded_bytes(const sy_chip *chip, const sy_type *type);
