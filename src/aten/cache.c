// Finds the recipe for a call by a key that holds everything its lowering may look at.
#include <stdlib.h>

#include "aten/cell.h"
#include "aten/context.h"
#include "aten/view.h"

// Marks an argument that is no partial view, among a call's offsets.
#define NO_OFFSET INT64_C(-2)

// The most words that an argument takes, apart from its list or text.
enum { ARG_WORDS = 3 * SY_MAX_RANK + 8 };

static int64_t *put_ints(int64_t *key, int64_t count, const int64_t *values) {
  for (int64_t i = 0; i < count; i++) *key++ = values[i];
  return key;
}

static int64_t *put_tensor(int64_t *key, const sy_tensor *tensor, const sy_view *view) {
  const sy_cell *cell = tensor->cell;
  *key++ = (int64_t)cell->first_place << 24 | view->kind << 16 | tensor->dtype << 8 | tensor->rank;
  if (view->kind == SY_VIEW_WINDOW) *key++ = view->window;
  key = put_ints(put_ints(key, tensor->rank, tensor->sizes), tensor->rank, tensor->strides);
  if (!cell->buffer) {
    *key++ = ~cell->bytes;
    return key;
  }
  const sy_type *type = &cell->buffer->type;
  *key++ = type->dtype << 8 | type->rank;
  return put_ints(key, type->rank, type->dims);
}

static int64_t *put_plain(int64_t *key, const sy_arg *arg) {
  switch (arg->kind) {
  case SY_ARG_SCALAR:
    *key++ = arg->scalar.dtype << 1 | arg->scalar.weak;
    if (arg->fixed) *key++ = arg->scalar.integer;
    return key;
  case SY_ARG_INT: *key++ = arg->integer; return key;
  case SY_ARG_INTS: *key++ = arg->count; return put_ints(key, arg->count, arg->ints);
  case SY_ARG_LIST: *key++ = arg->count; return key;
  case SY_ARG_STRING:
    *key++ = arg->count;
    key[arg->count / 8] = 0;
    memcpy(key, arg->text, (size_t)arg->count);
    return key + arg->count / 8 + 1;
  default: return key;
  }
}

// Fills in context->key and context->offsets, and gives each cell its first place.
static sy_error *build_key(sy_context *context, const sy_request *request, size_t *bytes) {
  const sy_call *call = request->call;
  size_t words = 8 + (size_t)request->measured.n + (size_t)call->nargs * ARG_WORDS;
  for (int i = 0; i < call->nargs; i++) {
    if (call->args[i].kind == SY_ARG_INTS || call->args[i].kind == SY_ARG_STRING) words += (size_t)call->args[i].count;
  }
  SY_TRY(sy_space_reserve(&context->key, words * sizeof(int64_t)));
  SY_TRY(sy_space_reserve(&context->offsets, (size_t)(call->nargs + 1) * sizeof(int64_t)));
  int64_t *key = context->key.items, *offsets = context->offsets.items;
  *key++ = (int64_t)(uintptr_t)call->name;
  *key++ = (int64_t)(uintptr_t)request->lower;
  *key++ = (int64_t)request->measured.n << 16 | call->f32_precision << 8 | call->default_float;
  key = put_ints(key, request->measured.n, request->measured.v);
  context->calls++;
  for (int i = 0; i < call->nargs; i++) {
    sy_arg *arg = &call->args[i];
    arg->place = i;
    offsets[i] = NO_OFFSET;
    *key++ = arg->kind << 2 | arg->written << 1 | arg->fixed;
    if (arg->kind != SY_ARG_TENSOR) {
      key = put_plain(key, arg);
      continue;
    }
    sy_cell *cell = arg->tensor.cell;
    if (cell->last_call != context->calls) cell->first_place = i;
    cell->last_call = context->calls;
    sy_view view;
    SY_TRY(sy_view_plan(&arg->tensor, &view));
    if (sy_view_is_partial(view.kind)) offsets[i] = arg->tensor.offset;
    key = put_tensor(key, &arg->tensor, &view);
  }
  *bytes = (size_t)((char *)key - (char *)context->key.items);
  return NULL;
}

// Whether the recipe serves these offsets. If not, it leaves in them what its successor must serve.
static bool serves(const sy_recipe *recipe, int count, int64_t *offsets) {
  bool all = true;
  for (int i = 0; i < count; i++) {
    if (recipe->offsets[i] == offsets[i]) continue;
    all = all && recipe->offsets[i] == SY_OFFSET_VARIES;
    offsets[i] = SY_OFFSET_VARIES;
  }
  return all;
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

sy_error *sy_find_recipe(sy_context *context, const sy_request *request, bool any_offset, const sy_recipe **out) {
  const sy_call *call = request->call;
  size_t bytes = 0;
  SY_TRY(build_key(context, request, &bytes));
  int64_t *offsets = context->offsets.items;
  sy_recipe *old = sy_map_find(&context->recipes, context->key.items, bytes), *recipe = NULL;
  if (old && serves(old, call->nargs, offsets)) {
    if (old->program) sy_counter_bump(SY_COUNT_CACHE_HITS);
    *out = old;
    return NULL;
  }
  for (int i = 0; any_offset && i < call->nargs; i++) {
    if (offsets[i] != NO_OFFSET) offsets[i] = SY_OFFSET_VARIES;
  }
  int64_t compiles = sy_counter_value(SY_COUNT_COMPILES);
  SY_TRY(sy_recipe_create(context->device, request, offsets, &recipe));
  if (sy_counter_value(SY_COUNT_COMPILES) != compiles) tally_compile(context, call->name);
  sy_error *error = sy_map_put(&context->recipes, context->key.items, bytes, recipe);
  sy_recipe_destroy(error ? recipe : old);
  *out = error ? NULL : recipe;
  return error;
}
