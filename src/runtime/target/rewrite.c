#include "runtime/target/rewrite.h"

#include "ir/core/copy.h"
#include "ir/core/placement.h"
#include "ir/print/print.h"
#include "runtime/target/accuracy.h"
#include "runtime/target/cuda.h"
#include "runtime/target/tpu.h"
#include "runtime/target/xla_cpu/in_place.h"
#include "runtime/target/xla_cpu/overlap.h"

static void rewrite_for_xla_cpu(const sy_func *func, sy_func *into) {
  if (!sy_module_placement(into->module)->devices) {
    sy_func *updated = sy_func_create(into->module);
    sy_update_in_place(func, updated);
    func = updated;
  }
  if (!sy_module_failed(into->module)) sy_separate_overlaps(func, into);
}

static void rewrite(sy_target_kind kind, const sy_func *func, sy_func *into) {
  void (*last_pass)(const sy_func *, sy_func *) = NULL;
  if (kind == SY_TARGET_TPU) last_pass = sy_rewrite_for_tpu;
  if (kind == SY_TARGET_CUDA) last_pass = sy_rewrite_for_cuda;
  if (kind == SY_TARGET_XLA_CPU) last_pass = rewrite_for_xla_cpu;
  sy_func *accurate = last_pass ? sy_func_create(into->module) : into;
  sy_keep_accuracy(kind, func, accurate);
  if (last_pass && !sy_module_failed(into->module)) last_pass(accurate, into);
}

sy_error *sy_print_for(const sy_target *target, const sy_module *module, char **out, size_t *length) {
  if (target->kind == SY_TARGET_HOST || !sy_module_main(module)->results) return sy_print(module, out, length);
  sy_module *rewritten = NULL;
  SY_TRY(sy_module_create_like(module, &rewritten));
  rewrite(target->kind, sy_module_main(module), sy_module_main(rewritten));
  sy_error *error = sy_print(rewritten, out, length);
  sy_module_destroy(rewritten);
  return error;
}
