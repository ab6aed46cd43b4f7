#include "base/arena.h"
#include "base/cache.h"
#include "base/map.h"
#include "check.h"

enum { KEYS = 5000 };

static void count_release(void *value) { ++*(int *)value; }

static void a_map_finds_what_was_put_and_not_removed(void) {
  static int released[KEYS];
  sy_map map = {0};
  CHECK(!sy_map_find(&map, "x", 1));
  sy_map_remove(&map, "x", 1);
  for (int i = 0; i < KEYS; i++) CHECK_OK(sy_map_put(&map, &i, sizeof i, &map));
  for (int i = 0; i < KEYS; i++) CHECK_OK(sy_map_put(&map, &i, sizeof i, &released[i]));
  for (int i = 0; i < KEYS; i += 2) sy_map_remove(&map, &i, sizeof i);
  CHECK(map.count == KEYS / 2);
  for (int i = 0; i < KEYS; i++) CHECK(sy_map_find(&map, &i, sizeof i) == (i % 2 ? &released[i] : NULL));
  sy_map_clear(&map, count_release);
  for (int i = 0; i < KEYS; i++) CHECK(released[i] == i % 2);
  CHECK(map.count == 0);
}

static void keys_differ_by_length(void) {
  static char zeros[40];
  sy_map map = {0};
  for (size_t n = 0; n < sizeof zeros; n++) CHECK_OK(sy_map_put(&map, zeros, n, zeros + n));
  for (size_t n = 0; n < sizeof zeros; n++) CHECK(sy_map_find(&map, zeros, n) == zeros + n);
  sy_map_clear(&map, NULL);
}

static void every_bit_and_the_seed_change_the_hash(void) {
  unsigned char bytes[40] = {0};
  for (size_t n = 1; n <= sizeof bytes; n++) {
    uint64_t plain = sy_hash(bytes, n, 0);
    CHECK(sy_hash(bytes, n, 1) != plain);
    for (size_t bit = 0; bit < 8 * n; bit++) {
      bytes[bit / 8] = (unsigned char)(1U << bit % 8);
      CHECK((uint32_t)sy_hash(bytes, n, 0) != (uint32_t)plain);
      bytes[bit / 8] = 0;
    }
  }
}

static void a_cache_evicts_what_was_used_longest_ago(void) {
  sy_cache cache = {0};
  int keys[] = {0, 1, 2, 3, 4};
  for (int i = 0; i < 5; i++) CHECK_OK(sy_cache_put(&cache, &keys[i], sizeof(int), &keys[i], 1000));
  CHECK(sy_cache_find(&cache, &keys[0], sizeof(int)) == &keys[0]);
  CHECK(sy_cache_remove(&cache, &keys[2], sizeof(int)) == &keys[2] && !sy_cache_find(&cache, &keys[2], sizeof(int)));
  CHECK(!sy_cache_evict(&cache, (sy_cache_limits){5000, 0, 4}));
  CHECK(sy_cache_evict(&cache, (sy_cache_limits){5000, 0, 3}) == &keys[1]);
  CHECK(sy_cache_evict(&cache, (sy_cache_limits){2500, 0, 0}) == &keys[3]);
  CHECK(!sy_cache_evict(&cache, (sy_cache_limits){0, 2, 0}));
  CHECK(sy_cache_evict(&cache, (sy_cache_limits){0}) == &keys[4]);
  CHECK(sy_cache_evict(&cache, (sy_cache_limits){0}) == &keys[0]);
  CHECK(!sy_cache_evict(&cache, (sy_cache_limits){0}) && cache.bytes == 0 && !cache.entries.slots);
}

static void an_arena_gives_aligned_zeros(void) {
  sy_arena arena = {0};
  for (size_t bytes = 0; bytes < 4 << 20; bytes = 3 * bytes + 1) {
    char *memory = sy_arena_zalloc(&arena, bytes);
    CHECK(memory && (uintptr_t)memory % 16 == 0);
    if (!memory || !bytes) continue;
    CHECK(memory[0] == 0 && memcmp(memory, memory + 1, bytes - 1) == 0);
    memset(memory, 1, bytes);
  }
  CHECK(strcmp(sy_arena_copy(&arena, "abc", 4), "abc") == 0 && !sy_arena_zalloc(&arena, SIZE_MAX));
  sy_arena_destroy(&arena);
}

static void errors_gather_context(void) {
  CHECK_ERROR(sy_error_context(sy_errorf(SY_NOT_FOUND, "no %s", "key"), "step %d", 2), SY_NOT_FOUND, "step 2: no key");
  CHECK_ERROR(sy_error_clone(sy_out_of_memory()), SY_EXHAUSTED, "memory");
  CHECK_OK(sy_error_context(NULL, "unused"));
}

int main(void) {
  RUN(a_map_finds_what_was_put_and_not_removed);
  RUN(keys_differ_by_length);
  RUN(every_bit_and_the_seed_change_the_hash);
  RUN(a_cache_evicts_what_was_used_longest_ago);
  RUN(an_arena_gives_aligned_zeros);
  RUN(errors_gather_context);
  return check_summary();
}
