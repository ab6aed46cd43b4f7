#include "ir/import/tiled_sharding.h"

// Each of these two consumes a token from the front of `rest` if it is there, and any spaces before it.

static bool take_word(sy_span *rest, const char *word) {
  while (rest->length && *rest->text == ' ') *rest = (sy_span){rest->text + 1, rest->length - 1};
  int length = (int)strlen(word);
  if (length > rest->length || !sy_span_is((sy_span){rest->text, length}, word)) return false;
  *rest = (sy_span){rest->text + length, rest->length - length};
  return true;
}

static bool take_count(sy_span *rest, int64_t *count) {
  take_word(rest, "");
  for (*count = 0; rest->length && *rest->text >= '0' && *rest->text <= '9' && *count <= INT32_MAX; rest->length--)
    *count = 10 * *count + (*rest->text++ - '0');
  return *count > 0;
}

sy_error *sy_read_sharding(sy_span text, sy_sharding *out) {
  out->closed = UINT32_MAX;
  if (sy_span_is(text, "{replicated}")) return NULL;
  int64_t tiles[SY_MAX_RANK + 1] = {0}, cores = 0;
  int rank = 0;
  bool known = take_word(&text, "{devices=[");
  do {
    known = known && rank < SY_COUNT(tiles) && take_count(&text, &tiles[rank]);
    rank++;
  } while (known && take_word(&text, ","));
  known =
      known && take_word(&text, "]") && take_word(&text, "<=[") && take_count(&text, &cores) && take_word(&text, "]");
  rank -= known && take_word(&text, "last_tile_dim_replicate");
  if (!known || rank > SY_MAX_RANK || !take_word(&text, "}"))
    return sy_errorf(SY_UNIMPLEMENTED, "a sharding must be replicated, or tiled over the cores in order");
  out->rank = rank;
  memcpy(out->tiles, tiles, (size_t)rank * sizeof *tiles);
  return NULL;
}
