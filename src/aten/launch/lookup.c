#include "aten/launch/lookup.h"

#include "aten/program/number.h"
#include "aten/program/state.h"
#include "aten/tensor/cell.h"
#include "aten/tensor/view.h"
#include "runtime/client/compile.h"

// The most words that an argument takes, apart from its list or text.
enum { ARG_WORDS = 3 * SY_MAX_RANK + 8 };

static int64_t *put_ints(int64_t *key, int64_t count, const int64_t *values) {
  for (int64_t i = 0; i < count; i++) *key++ = values[i];
  return key;
}

int64_t *sy_key_contents(int64_t *key, const sy_cell *cell) {
  if (!cell->buffer) {
    *key++ = ~cell->bytes;
    return key;
  }
  const sy_type *type = &cell->buffer->type;
  *key++ = type->dtype << 8 | type->rank;
  return put_ints(key, type->rank, type->dims);
}

// A cell's slot is the place of the first argument that has it, so the key also says which arguments share one.
static int64_t *put_view(sy_context *context, int64_t *key, const sy_tensor *tensor, int place) {
  sy_cell *cell = tensor->cell;
  if (cell->last_call != context->calls) cell->slot = place;
  cell->last_call = context->calls;
  *key++ = (int64_t)cell->slot << 16 | tensor->dtype << 8 | tensor->rank;
  return put_ints(put_ints(key, tensor->rank, tensor->sizes), tensor->rank, tensor->strides);
}

sy_error *sy_key_tensors(sy_context *context, int count, const sy_tensor *tensors, size_t *bytes) {
  SY_TRY(sy_growable_reserve(&context->key, (size_t)count * ARG_WORDS, sizeof(int64_t)));
  int64_t *key = context->key.items;
  context->calls++;
  for (int i = 0; i < count; i++) {
    SY_TRY(sy_cell_check(tensors[i].cell));
    key = put_view(context, key, &tensors[i], i);
    // A capture converts an input's buffer to the type that it was compiled for. Every type but bool can hold any
    // bytes, so only bool is in the key.
    const sy_buffer *buffer = tensors[i].cell->buffer;
    *key++ = tensors[i].cell->bytes << 2 | (buffer && buffer->type.dtype == SY_BOOL) << 1 | (buffer != NULL);
  }
  *bytes = (size_t)((char *)key - (char *)context->key.items);
  return NULL;
}

static int64_t *put_plain(int64_t *key, const sy_arg *arg) {
  switch (arg->kind) {
  case SY_ARG_SCALAR:
    *key++ = arg->scalar.dtype << 1 | arg->scalar.weak;
    if (arg->fixed) *key++ = arg->scalar.integer;
    if (arg->fixed) memcpy(key++, &arg->scalar.imaginary, sizeof *key);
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

static sy_error *reserve(sy_context *context, const sy_lower_request *request) {
  const sy_call *call = request->call;
  size_t places = (size_t)call->nargs + 1, words = (size_t)request->measured.n + places * ARG_WORDS;
  for (int i = 0; i < call->nargs; i++) {
    if (call->args[i].kind == SY_ARG_INTS || call->args[i].kind == SY_ARG_STRING) words += (size_t)call->args[i].count;
  }
  SY_TRY(sy_growable_reserve(&context->key, words, sizeof(int64_t)));
  SY_TRY(sy_growable_reserve(&context->offsets, places, sizeof(int64_t)));
  SY_TRY(sy_growable_reserve(&context->numbers, places, sizeof(sy_scalar)));
  return sy_growable_reserve(&context->cells, places + SY_MAX_RETURNS, sizeof(sy_cell *));
}

// Fills in the context's key, offsets, cells and numbers. A signature does not depend on what the cells hold.
static sy_error *build_key(sy_context *context, const sy_lower_request *request, bool signature, size_t *bytes) {
  SY_TRY(reserve(context, request));
  const sy_call *call = request->call;
  int64_t *key = context->key.items, *offsets = context->offsets.items;
  sy_scalar *numbers = context->numbers.items;
  *key++ = (int64_t)(uintptr_t)call->name;
  *key++ = (int64_t)(uintptr_t)request->lower;
  *key++ = (int64_t)(uintptr_t)call->options;
  *key++ = (int64_t)request->measured.n << 24 | signature << 16 | sy_precisions_key(call->precisions) << 8 |
           call->default_float;
  key = put_ints(key, request->measured.n, request->measured.v);
  context->calls++;
  for (int i = 0; i < call->nargs; i++) {
    sy_arg *arg = &call->args[i];
    arg->place = i;
    offsets[i] = SY_NO_OFFSET;
    numbers[i] = arg->scalar;
    *key++ = arg->kind << 4 | arg->conjugated << 3 | arg->negated << 2 | arg->written << 1 | arg->fixed;
    if (arg->kind != SY_ARG_TENSOR) {
      key = put_plain(key, arg);
      continue;
    }
    sy_cell *cell = ((sy_cell **)context->cells.items)[i] = arg->tensor.cell;
    SY_TRY(sy_cell_check(cell));
    sy_view_geometry view;
    SY_TRY(sy_view_analyze(&arg->tensor, &view));
    if (sy_view_is_partial(view.kind)) offsets[i] = numbers[i].integer = arg->tensor.offset;
    key = put_view(context, key, &arg->tensor, i);
    *key++ = view.window << 8 | view.kind;
    if (signature) *key++ = cell->bytes;
    if (!signature) key = sy_key_contents(key, cell);
  }
  offsets[call->nargs] = SY_NO_OFFSET;
  numbers[call->nargs] = sy_random_key(call->seed, call->draw);
  *bytes = (size_t)((char *)key - (char *)context->key.items);
  return NULL;
}

// Copies the call into the recipe, together with everything that it points to except the cells.
static sy_error *keep_call(sy_recipe *recipe, const sy_call *call) {
  sy_arena *arena = &recipe->arena;
  recipe->call = *call;
  recipe->call.args = sy_arena_copy(arena, call->args, (size_t)call->nargs * sizeof *call->args);
  bool whole = recipe->call.args != NULL;
  for (int i = 0; whole && i < call->nargs; i++) {
    sy_arg *arg = &recipe->call.args[i];
    if (arg->kind == SY_ARG_TENSOR) {
      arg->tensor.sizes = sy_arena_copy(arena, arg->tensor.sizes, (size_t)arg->tensor.rank * sizeof(int64_t));
      arg->tensor.strides = sy_arena_copy(arena, arg->tensor.strides, (size_t)arg->tensor.rank * sizeof(int64_t));
      whole = arg->tensor.sizes && arg->tensor.strides;
    } else if (arg->kind == SY_ARG_INTS) {
      arg->ints = sy_arena_copy(arena, arg->ints, (size_t)arg->count * sizeof(int64_t));
      whole = arg->ints != NULL;
    } else if (arg->kind == SY_ARG_STRING) {
      arg->text = sy_arena_copy(arena, arg->text, (size_t)arg->count);
      whole = arg->text != NULL;
    }
  }
  return whole ? NULL : sy_out_of_memory();
}

typedef struct lowered_call {
  const sy_lower_request *request;
  const int64_t *offsets;
  bool signature; // only the results' sizes are wanted, so the cells' contents do not matter
} lowered_call;

static sy_error *lower_call(const void *user, const sy_target *target, sy_lowering *l) {
  const lowered_call *c = user;
  const sy_call *call = c->request->call;
  SY_TRY(sy_lowering_open(l, target, call->nargs + SY_MAX_RETURNS, call->nargs + 1, c->offsets));
  for (int i = 0; !c->signature && i < call->nargs; i++) {
    const sy_cell *cell = call->args[i].tensor.cell;
    if (cell && cell->buffer) l->bases[i].stored = &cell->buffer->type;
  }
  sy_lower_call(l, c->request, 0, call->nargs);
  return NULL;
}

static sy_error *create_signature(const sy_context *context, const lowered_call *c, sy_recipe **out) {
  sy_lowering l;
  SY_TRY(lower_call(c, sy_device_target(context->device), &l));
  l.recipe->serial = (int64_t)context->calls;
  sy_error *error = sy_lowering_finish(&l);
  if (!error) error = keep_call(l.recipe, c->request->call);
  sy_recipe *recipe = sy_lowering_close(&l);
  if (error) sy_recipe_release(recipe);
  if (!error) *out = recipe;
  return error;
}

static sy_error *create(sy_context *context, const sy_lower_request *request, sy_lookup lookup, bool waits,
                        sy_recipe **out) {
  int64_t *offsets = context->offsets.items;
  for (int i = 0; lookup == SY_FIND_MOVABLE && i < request->call->nargs; i++) {
    if (offsets[i] != SY_NO_OFFSET) offsets[i] = SY_OFFSET_VARIES;
  }
  lowered_call c = {request, offsets, lookup == SY_FIND_SIGNATURE};
  if (c.signature) return create_signature(context, &c, out);
  return sy_compile(context, &(sy_compile_job){request->call->name, true, lower_call, &c, .in_background = !waits},
                    out);
}

sy_error *sy_find_recipe(sy_context *context, const sy_lower_request *request, sy_lookup lookup, sy_recipe **out) {
  size_t bytes = 0;
  SY_TRY(build_key(context, request, lookup == SY_FIND_SIGNATURE, &bytes));
  *out = sy_cache_find(&context->recipes, context->key.items, bytes);
  if (*out && (lookup == SY_FIND_SIGNATURE || sy_recipe_serves(*out, request->call->nargs, context->offsets.items))) {
    if ((*out)->program) sy_counter_bump(SY_COUNT_CACHE_HITS);
    return NULL;
  }
  SY_TRY(create(context, request, lookup, *out && sy_recipe_failed(*out), out));
  return sy_context_keep(context, context->key.items, bytes, *out);
}
