#include "ir/print/placement_text.h"

void sy_write_placement(sy_writer *w, const sy_placement *placement) {
  if (!placement->devices) return;
  sy_write(w, " {mhlo.num_partitions = ");
  sy_write_int(w, placement->cores);
  sy_write(w, " : i32, mhlo.num_replicas = ");
  sy_write_int(w, placement->replicas);
  sy_write(w, " : i32, systolic.label = \"");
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
