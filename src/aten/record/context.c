#include "aten/record/context.h"

#include "aten/program/state.h"
#include "runtime/client/footprint.h"

sy_error *sy_context_create(sy_device *device, sy_context **out) {
  sy_context *context = calloc(1, sizeof *context);
  if (!context) return sy_out_of_memory();
  context->device = device;
  context->recipes.bound = sy_device_cache_bound(device);
  pthread_mutex_init(&context->lock, NULL);
  *out = context;
  return NULL;
}

void sy_context_destroy(sy_context *context) {
  if (!context) return;
  sy_recording_destroy(&context->pending);
  sy_cache_clear(&context->recipes);
  for (int i = 0; i < SY_COUNT(context->scalars); i++) sy_buffer_release(context->scalars[i].buffer);
  while (context->compiled) {
    sy_tally *tally = context->compiled;
    context->compiled = tally->next;
    free(tally);
  }
  free(context->key.items);
  free(context->offsets.items);
  free(context->cells.items);
  free(context->numbers.items);
  free(context->buffers.items);
  pthread_mutex_destroy(&context->lock);
  free(context);
}

// Offloading empties the cache between the models of a pipeline, whose programs should not be compiled again each time.
void sy_context_trim(sy_context *context) {
  enum { KEPT_SHARE = 8 };
  pthread_mutex_lock(&context->lock);
  sy_cache_shrink(&context->recipes, context->recipes.bound / KEPT_SHARE);
  pthread_mutex_unlock(&context->lock);
}

sy_error *sy_context_enter(sy_context *context) {
  SY_TRY(sy_device_pace(context->device));
  pthread_mutex_lock(&context->lock);
  return NULL;
}

static void tally_compile(sy_context *context, const char *name) {
  sy_tally *tally = context->compiled;
  while (tally && strcmp(tally->name, name) != 0) tally = tally->next;
  if (!tally) {
    tally = malloc(sizeof *tally);
    if (!tally) return; // the figure is only a diagnostic
    *tally = (sy_tally){context->compiled, name, 0};
    context->compiled = tally;
  }
  tally->count++;
}

static int64_t new_programs(void) { return sy_counter_value(SY_COUNT_COMPILES) + sy_counter_value(SY_COUNT_DISK_HITS); }

sy_error *sy_compile(sy_context *context, sy_lowering *l, const char *name, sy_recipe **out) {
  int64_t before = new_programs();
  SY_TRY(sy_lowering_close(l, context->device, name, out));
  if (new_programs() != before) tally_compile(context, name);
  return NULL;
}

void sy_context_visit_compiled(sy_context *context, void (*visit)(void *user, const char *name, int64_t count),
                               void *user) {
  pthread_mutex_lock(&context->lock);
  for (const sy_tally *tally = context->compiled; tally; tally = tally->next) visit(user, tally->name, tally->count);
  pthread_mutex_unlock(&context->lock);
}
