// Where a module runs when that is more than one device, and how its arrays are divided among the cores of a replica.
#pragma once

#include "ir/core/ir.h"

// One axis of a mesh, which divides a dimension into `size` parts. The core at position s of the flattened mesh, which
// is called its seat, takes part s / stride % size.
typedef struct sy_cut {
  int dim, size, stride;
} sy_cut;

enum { SY_MAX_CUTS = 10 }; // each cut has two parts or more, so this many reach SY_MAX_REPLICAS

// An array is cut into tiles[d] equal parts along each dimension d. A rank of 0 means that every core has the whole.
// Unless `cuts` says otherwise, the cores take the parts in row-major order, and where there are more cores than parts,
// neighbours hold copies of one.
typedef struct sy_sharding {
  int rank;
  int64_t tiles[SY_MAX_RANK];
  int ncuts;
  sy_cut cuts[SY_MAX_CUTS]; // of one dimension, the coarsest comes first
  uint32_t closed;          // a bit for each dimension that the compiler may not divide further
  int nseats;               // if 0, core c has seat c. Only main's parameters and results can have another order
  const int *seats;         // of each core
} sy_sharding;

enum { SY_LABEL_BYTES = 160 };

// The lists are in the module's arena.
typedef struct sy_placement {
  int replicas, cores;    // both 0 for a program of one device
  const int64_t *devices; // the PJRT ids, by replica and then by core; NULL in a module that was read
  // What the program does, in the user's terms. Processes that run it together compare their labels. A label has only
  // letters, digits, spaces and the characters _,()[].
  char label[SY_LABEL_BYTES];
  sy_sharding *params, *results; // for each of main's, or NULL
} sy_placement;

sy_placement *sy_module_placement(const sy_module *module);
// Copies `devices`, and gives the placement for the rest to be filled in.
sy_placement *sy_module_place(sy_module *module, int replicas, int cores, const int64_t *devices);

static inline const sy_sharding *sy_sharding_at(const sy_sharding *list, int index) {
  static const sy_sharding whole = {0, {0}, 0, {{0, 0, 0}}, 0, 0, NULL};
  return list ? &list[index] : &whole;
}

static inline int64_t sy_sharding_parts(const sy_sharding *sharding) {
  return sy_product(sharding->rank, sharding->tiles);
}

static inline int sy_sharding_seat(const sy_sharding *sharding, int core) {
  return sharding->nseats ? sharding->seats[core] : core;
}

// Adds a cut to the sharding of an array of this rank. Returns false if the cut is out of range, or if its axis of the
// mesh overlaps one that the sharding uses already.
bool sy_sharding_cut(sy_sharding *sharding, int rank, sy_cut cut);
sy_sharding sy_sharding_as_cuts(const sy_sharding *sharding, int cores); // for one that has been checked

sy_error *sy_sharding_check(const sy_sharding *sharding, const sy_type *type, int cores);
// The type of one part, and where that of `core` starts. `start` may be NULL.
sy_type sy_sharding_part(const sy_sharding *sharding, const sy_type *type, int cores, int core, int64_t *start);
