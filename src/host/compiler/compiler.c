// Memory and steps for the rest of the compiler.
#include "host/compiler/compiler.h"

// Waking the pool costs some microseconds, so short steps stay on one thread.
enum { THREADED_NANOSECONDS = 20000, TILE_NANOSECONDS = 8000 };

_Noreturn void sy_compiler_fail(sy_compiler *c, sy_error *error) {
  c->error = error;
  longjmp(c->failure, 1);
}

void *sy_compiler_alloc(sy_compiler *c, sy_arena *arena, size_t bytes) {
  void *memory = sy_arena_zalloc(arena, bytes);
  if (!memory) sy_compiler_fail(c, sy_out_of_memory());
  return memory;
}

sy_step *sy_emit(sy_compiler *c, sy_step_fn run, const void *params, int nwritten, int noperands, double nanoseconds) {
  if (noperands > SY_MAX_OPERANDS) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "one op works on %d arrays, and the host plugin's limit is %d",
                                  noperands, SY_MAX_OPERANDS));
  }
  sy_step *step = SY_KEEP(c, sy_step, 1);
  *step = (sy_step){run, params, noperands, nwritten, .operands = SY_KEEP(c, sy_address, noperands)};
  if (c->last_step) {
    c->last_step->next = step;
  } else {
    c->plan->steps = step;
  }
  c->last_step = step;
  c->plan->nsteps++;
  c->plan->nanoseconds += 50 + nanoseconds;
  return step;
}

sy_view sy_temporary(sy_compiler *c, sy_dtype dtype, int64_t count) {
  if (count > INT64_MAX / 64) sy_compiler_fail(c, sy_errorf(SY_EXHAUSTED, "an intermediate array is too large"));
  sy_region *region = SY_KEEP(c, sy_region, 1);
  region->slot = c->plan->nparams + c->plan->nresults;
  region->bytes = count * sy_dtype_bytes(dtype);
  region->temporary = true;
  return (sy_view){{.region = region}, dtype, sy_layout_line(count, 1)};
}

sy_address sy_scratch(sy_compiler *c, size_t bytes) { return sy_temporary(c, SY_U8, (int64_t)bytes).at; }

int64_t sy_items_per_tile(int64_t items, double nanoseconds) {
  if (nanoseconds < THREADED_NANOSECONDS) return sy_max64(1, items);
  // Tiles grow with the step, so that each thread streams through long runs of memory.
  double tiles = nanoseconds / TILE_NANOSECONDS;
  if (tiles > 16) tiles = 16 + (tiles - 16) / 8;
  return sy_max64(1, (int64_t)((double)items / tiles));
}
