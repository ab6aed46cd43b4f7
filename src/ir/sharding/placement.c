#include "ir/core/module.h"
#include "ir/core/shape.h"
#include "ir/sharding/placement_text.h"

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

void sy_write_placement(sy_writer *w, const sy_placement *placement) {
  if (!placement->devices) return;
  sy_write(w, " {mhlo.num_partitions = ");
  sy_write_int(w, placement->cores);
  sy_write(w, " : i32, mhlo.num_replicas = ");
  sy_write_int(w, placement->replicas);
  sy_write(w, " : i32, systolic.devices = [");
  for (int i = 0; i < placement->replicas * placement->cores; i++) {
    sy_write_comma(w, i);
    sy_write_int(w, placement->devices[i]);
  }
  sy_write(w, "], systolic.label = \"");
  sy_write(w, placement->label);
  sy_write(w, "\"}");
}

// The number of the core's part, in row-major order.
static int64_t tile_of(const sy_sharding *sharding, int cores, int core) {
  sy_type grid = {.rank = sharding->rank};
  int64_t start[SY_MAX_RANK], tile = 0;
  memcpy(grid.dims, sharding->tiles, sizeof grid.dims);
  sy_sharding_part(sharding, &grid, cores, core, start);
  for (int d = 0; d < grid.rank; d++) tile = tile * grid.dims[d] + start[d];
  return tile;
}

void sy_write_sharding(sy_writer *w, const sy_sharding *sharding, int cores) {
  int64_t copies = cores / sy_sharding_parts(sharding);
  if (copies == cores) {
    sy_write(w, "{replicated}");
    return;
  }
  for (int d = 0; d < sharding->rank + (copies > 1); d++) {
    sy_write(w, d ? "," : "{devices=[");
    sy_write_int(w, d < sharding->rank ? sharding->tiles[d] : copies);
  }
  int holders[SY_MAX_REPLICAS] = {0}, order[SY_MAX_REPLICAS] = {0};
  for (int core = 0; core < cores; core++) {
    int64_t tile = tile_of(sharding, cores, core);
    order[tile * copies + holders[tile]++] = core;
  }
  int in_place = 0;
  while (in_place < cores && order[in_place] == in_place) in_place++;
  if (in_place == cores) {
    sy_write(w, "]<=[");
    sy_write_int(w, cores);
    sy_write(w, "]");
  } else {
    for (int i = 0; i < cores; i++) {
      sy_write(w, i ? "," : "]");
      sy_write_int(w, order[i]);
    }
  }
  sy_write(w, copies > 1 ? " last_tile_dim_replicate}" : "}");
}

sy_error *sy_read_sharding(sy_span text, sy_sharding *out) {
  out->closed = UINT32_MAX;
  if (sy_span_is(text, "{replicated}")) return NULL;
  sy_reading reading = {0};
  sy_scanner *s = &(sy_scanner){text.text, text.text, text.length ? text.text + text.length : text.text, &reading};
  int64_t tiles[SY_MAX_RANK + 1] = {0};
  int rank = 0;
  bool known = sy_accept(s, "{devices=[");
  for (; known && rank < SY_COUNT(tiles) && sy_more(s, rank, "]"); rank++) tiles[rank] = sy_scan_int(s);
  known = known && sy_accept(s, "<=[") && sy_scan_int(s) > 0 && sy_accept(s, "]");
  rank -= known && sy_accept(s, "last_tile_dim_replicate");
  known = known && rank >= 0 && rank <= SY_MAX_RANK && sy_accept(s, "}");
  sy_error_release(reading.error);
  if (!known) return sy_errorf(SY_UNIMPLEMENTED, "a sharding must be replicated, or tiled over the cores in order");
  out->rank = rank;
  memcpy(out->tiles, tiles, (size_t)rank * sizeof *tiles);
  return NULL;
}
