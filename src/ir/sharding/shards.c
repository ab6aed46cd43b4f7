#include "ir/sharding/shards.h"

#include "ir/core/build.h"

void sy_build_split(sy_func *func, const sy_type *type, const sy_sharding *sharding) {
  int parts = (int)sy_sharding_parts(sharding);
  sy_node *whole = sy_parameter(func, type), *shards[SY_MAX_REPLICAS];
  for (int i = 0; i < parts; i++) {
    int64_t start[SY_MAX_RANK], limit[SY_MAX_RANK];
    sy_type part = sy_sharding_part(sharding, type, parts, i, start);
    for (int d = 0; d < type->rank; d++) limit[d] = start[d] + part.dims[d];
    shards[i] = sy_slice(whole, (sy_ints){type->rank, start}, (sy_ints){type->rank, limit}, SY_NO_INTS);
  }
  sy_func_return(func, parts, shards);
}

void sy_build_join(sy_func *func, const sy_type *type, const sy_sharding *sharding) {
  int parts = (int)sy_sharding_parts(sharding);
  sy_type part = sy_sharding_part(sharding, type, parts, 0, NULL);
  sy_node *nodes[SY_MAX_REPLICAS] = {0};
  for (int i = 0; i < parts; i++) nodes[i] = sy_parameter(func, &part);
  for (int d = sharding->rank - 1; d >= 0; d--) {
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a rank is never negative
    int tiles = (int)sharding->tiles[d];
    parts /= tiles;
    for (int64_t i = 0; i < parts; i++) nodes[i] = sy_concatenate(tiles, nodes + i * tiles, d);
  }
  sy_func_return(func, 1, nodes);
}
