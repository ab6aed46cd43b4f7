#include "ir/core/module.h"
#include "ir/core/shape.h"

sy_placement *sy_module_placement(const sy_module *module) { return (sy_placement *)&module->placement; }

sy_placement *sy_module_place(sy_module *module, int replicas, int cores, const int64_t *devices) {
  if (replicas < 1 || cores < 1 || replicas > SY_MAX_REPLICAS / cores) {
    sy_module_fail(module, sy_errorf(SY_INVALID, "a program runs on 1 to %d devices", SY_MAX_REPLICAS));
    return &module->placement;
  }
  module->placement.replicas = replicas;
  module->placement.cores = cores;
  module->placement.devices = sy_module_copy(module, devices, (size_t)replicas * (size_t)cores * sizeof *devices);
  return &module->placement;
}

static bool lies_within(const sy_cut *inner, const sy_cut *outer) {
  return outer->stride % (inner->stride * inner->size) == 0;
}

bool sy_sharding_cut(sy_sharding *sharding, int rank, sy_cut cut) {
  if (cut.dim < 0 || cut.dim >= rank || cut.size < 1 || cut.stride < 1 || cut.size > SY_MAX_REPLICAS / cut.stride)
    return false;
  if (cut.size == 1) return true;
  for (const sy_cut *other = sharding->cuts; other < sharding->cuts + sharding->ncuts; other++) {
    if (!lies_within(&cut, other) && !lies_within(other, &cut)) return false;
  }
  while (sharding->rank < rank) sharding->tiles[sharding->rank++] = 1;
  sharding->tiles[cut.dim] *= cut.size;
  sharding->cuts[sharding->ncuts++] = cut;
  return true;
}

sy_sharding sy_sharding_as_cuts(const sy_sharding *sharding, int cores) {
  if (sharding->ncuts) return *sharding;
  sy_sharding same = {.closed = sharding->closed};
  for (int d = 0; d < sharding->rank; d++) {
    cores /= (int)sharding->tiles[d];
    sy_sharding_cut(&same, sharding->rank, (sy_cut){d, (int)sharding->tiles[d], cores});
  }
  return same;
}

sy_error *sy_sharding_check(const sy_sharding *sharding, const sy_type *type, int cores) {
  SY_NEED(!sharding->rank || sharding->rank == type->rank, "its sharding has %d dimensions, and it has %d",
          sharding->rank, type->rank);
  SY_NEED(!sharding->nseats || sharding->nseats == cores, "its mesh is not one of %d cores", cores);
  int64_t copies = cores;
  for (int d = 0; d < sharding->rank; d++) {
    int64_t tiles = sharding->tiles[d];
    SY_NEED(tiles > 0 && type->dims[d] % tiles == 0, "size %" PRId64 " does not divide into %" PRId64 " parts",
            type->dims[d], tiles);
    SY_NEED(copies % tiles == 0, "its parts do not divide among %d cores", cores);
    copies /= tiles;
  }
  for (const sy_cut *cut = sharding->cuts; cut < sharding->cuts + sharding->ncuts; cut++) {
    SY_NEED(cores % (cut->size * cut->stride) == 0, "its mesh is not one of %d cores", cores);
  }
  return NULL;
}

sy_type sy_sharding_part(const sy_sharding *sharding, const sy_type *type, int cores, int core, int64_t *start) {
  sy_type part = *type;
  sy_sharding all = sy_sharding_as_cuts(sharding, cores);
  for (int d = 0; start && d < type->rank; d++) start[d] = 0;
  for (const sy_cut *cut = all.cuts; cut < all.cuts + all.ncuts; cut++) {
    part.dims[cut->dim] /= cut->size;
    if (start) start[cut->dim] += sy_sharding_seat(sharding, core) / cut->stride % cut->size * part.dims[cut->dim];
  }
  return part;
}
