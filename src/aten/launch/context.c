#include "aten/launch/context.h"

#include "aten/program/state.h"
#include "runtime/client/compile.h"

sy_error *sy_context_create(sy_device *device, sy_context **out) {
  sy_context *context = calloc(1, sizeof *context);
  if (!context) return sy_out_of_memory();
  context->device = device;
  const sy_target *chip = sy_device_dump_target(device);
  context->planned_for = chip ? chip : sy_device_target(device);
  context->cache_bound = sy_device_target(device)->cache_bytes;
  pthread_mutex_init(&context->lock, NULL);
  *out = context;
  return NULL;
}

int64_t sy_context_cache_bound(const sy_context *context) { return context->cache_bound; }

static void evict(sy_context *context, sy_cache_limits limits) {
  for (sy_recipe *recipe; (recipe = sy_cache_evict(&context->recipes, limits));) sy_recipe_release(recipe);
}

sy_error *sy_context_keep(sy_context *context, const void *key, size_t bytes, sy_recipe *recipe) {
  sy_recipe_release(sy_cache_remove(&context->recipes, key, bytes));
  sy_error *error = sy_cache_put(&context->recipes, key, bytes, recipe, sy_recipe_bytes(recipe));
  if (error) sy_recipe_release(recipe);
  evict(context, (sy_cache_limits){.bytes = context->cache_bound, .min_entries = 1});
  return error;
}

void sy_context_destroy(sy_context *context) {
  if (!context) return;
  sy_recording_destroy(&context->pending);
  evict(context, (sy_cache_limits){0});
  for (int i = 0; i < SY_COUNT(context->scalars); i++) sy_buffer_release(context->scalars[i].buffer);
  while (context->compiled) {
    sy_compile_count *entry = context->compiled;
    context->compiled = entry->next;
    free(entry);
  }
  free(context->key.items);
  free(context->offsets.items);
  free(context->cells.items);
  free(context->numbers.items);
  free(context->buffers.items);
  pthread_mutex_destroy(&context->lock);
  free(context);
}

// Offloading calls empty_cache() between the models of a pipeline. The most recent programs stay, so that they are not
// compiled again each time.
void sy_context_trim(sy_context *context) {
  enum { KEPT_SHARE = 8 };
  pthread_mutex_lock(&context->lock);
  evict(context, (sy_cache_limits){.bytes = context->cache_bound / KEPT_SHARE});
  pthread_mutex_unlock(&context->lock);
}

sy_error *sy_context_enter(sy_context *context) {
  SY_TRY(sy_device_pace(context->device));
  pthread_mutex_lock(&context->lock);
  return NULL;
}

static void count_compile(sy_context *context, const char *name) {
  sy_compile_count *entry = context->compiled;
  while (entry && strcmp(entry->name, name) != 0) entry = entry->next;
  if (!entry) {
    entry = malloc(sizeof *entry);
    if (!entry) return; // the figure is only a diagnostic
    *entry = (sy_compile_count){context->compiled, name, 0};
    context->compiled = entry;
  }
  entry->count++;
}

static int64_t new_programs(void) { return sy_counter_value(SY_COUNT_COMPILES) + sy_counter_value(SY_COUNT_DISK_HITS); }

static sy_error *compile_lowered(sy_context *context, const sy_compile_job *job, const sy_lowering *l) {
  sy_program_source source = {.module = l->module,
                              .label = job->name,
                              .options = l->options,
                              .eager = job->eager,
                              .in_background = job->in_background,
                              .held = job->unlocks ? &context->lock : NULL};
  const sy_target *chip = sy_device_dump_target(context->device);
  if (!chip) return sy_program_compile(context->device, &source, &l->recipe->program);
  sy_lowering for_chip;
  SY_TRY(job->lower(job->user, chip, &for_chip));
  source.dumped = for_chip.module;
  sy_error *error = sy_lowering_finish(&for_chip);
  if (!error) error = sy_program_compile(context->device, &source, &l->recipe->program);
  sy_recipe_release(sy_lowering_close(&for_chip));
  return error;
}

sy_error *sy_compile(sy_context *context, const sy_compile_job *job, sy_recipe **out) {
  int64_t before = new_programs();
  sy_lowering l;
  SY_TRY(job->lower(job->user, sy_device_target(context->device), &l));
  sy_error *error = sy_lowering_finish(&l);
  if (!error && l.recipe->noutputs) error = compile_lowered(context, job, &l);
  sy_recipe *recipe = sy_lowering_close(&l);
  if (error) {
    sy_recipe_release(recipe);
    return error;
  }
  if (new_programs() != before) count_compile(context, job->name);
  *out = recipe;
  return NULL;
}

void sy_context_visit_compiled(sy_context *context, void (*visit)(void *user, const char *name, int64_t count),
                               void *user) {
  pthread_mutex_lock(&context->lock);
  for (const sy_compile_count *entry = context->compiled; entry; entry = entry->next)
    visit(user, entry->name, entry->count);
  pthread_mutex_unlock(&context->lock);
}
