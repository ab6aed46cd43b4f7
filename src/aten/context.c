#include "aten/context.h"

#include <stdlib.h>

sy_error *sy_space_grow(sy_space *space, size_t bytes) {
  void *items = realloc(space->items, 2 * bytes);
  if (!items) return sy_out_of_memory();
  *space = (sy_space){items, 2 * bytes};
  return NULL;
}

sy_error *sy_context_create(sy_device *device, sy_context **out) {
  sy_context *context = calloc(1, sizeof *context);
  if (!context) return sy_out_of_memory();
  context->device = device;
  pthread_mutex_init(&context->lock, NULL);
  *out = context;
  return NULL;
}

static void destroy_recipe(void *recipe) { sy_recipe_destroy(recipe); }

void sy_context_destroy(sy_context *context) {
  if (!context) return;
  sy_map_clear(&context->recipes, destroy_recipe);
  for (int i = 0; i < SY_COUNT(context->scalars); i++) sy_buffer_release(context->scalars[i].buffer);
  while (context->compiled) {
    sy_tally *tally = context->compiled;
    context->compiled = tally->next;
    free(tally);
  }
  free(context->key.items);
  free(context->offsets.items);
  free(context->buffers.items);
  pthread_mutex_destroy(&context->lock);
  free(context);
}

void sy_context_visit_compiled(sy_context *context, void (*visit)(void *user, const char *name, int64_t count),
                               void *user) {
  pthread_mutex_lock(&context->lock);
  for (const sy_tally *tally = context->compiled; tally; tally = tally->next) visit(user, tally->name, tally->count);
  pthread_mutex_unlock(&context->lock);
}
