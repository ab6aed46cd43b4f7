#include "host/core/compiler.h"

#include "ir/core/manual.h"

_Noreturn void sy_compiler_fail(sy_compiler *c, sy_error *error) {
  c->error = error;
  longjmp(c->failure, 1);
}

void *sy_compiler_alloc(sy_compiler *c, sy_arena *arena, size_t bytes) {
  void *memory = sy_arena_zalloc(arena, bytes);
  if (!memory) sy_compiler_fail(c, sy_out_of_memory());
  if (arena == &c->owner->arena) c->owner->own_bytes += (int64_t)bytes;
  return memory;
}

const void *sy_keep(sy_compiler *c, const void *data, size_t bytes) {
  void *kept = sy_map_find(&c->kept, data, bytes);
  if (kept) return kept;
  kept = memcpy(SY_KEEP(c, char, bytes), data, bytes);
  sy_error *error = sy_map_put(&c->kept, data, bytes, kept);
  if (error) sy_compiler_fail(c, error);
  return kept;
}

void sy_require_real(sy_compiler *c, const sy_node *node) {
  bool real = !sy_is_complex(node->type.dtype);
  for (int i = 0; i < node->nargs; i++) real &= !sy_is_complex(node->args[i]->type.dtype);
  if (real) return;
  sy_compiler_fail(c,
                   sy_errorf(SY_UNIMPLEMENTED, "%s: the host plugin takes no complex numbers here", sy_op_label(node)));
}

void sy_check_manual(sy_compiler *c, const sy_node *node, int cores) {
  if (c->replicas != 1 && cores > 1) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "a manual computation must be in a program of one replica"));
  }
  for (int i = 0; i < node->nargs + node->nresults; i++) {
    sy_sharding sharding = sy_node_sharding(node, i);
    const sy_node *whole = i < node->nargs ? node->args[i] : node->results[i - node->nargs];
    sy_error *error = sy_sharding_check(&sharding, &whole->type, cores);
    if (error) sy_compiler_fail(c, sy_error_context(error, "value %d of a manual computation", i));
  }
}
