// Adds nodes to a function. A hash table finds an equal node if there is one, which merges common subexpressions.
#include "ir/core/control.h"
#include "ir/core/module.h"
#include "ir/core/shape.h"

// A node with room for the short lists that it points to.
typedef struct stored_node {
  sy_node node;
  sy_node *self, *source;
  int64_t index;
} stored_node;

static size_t data_bytes(const sy_node *node) {
  if (!node->data) return 0;
  return (size_t)(node->splat ? sy_dtype_bytes(node->type.dtype) : sy_type_bytes(&node->type));
}

static size_t args_bytes(const sy_node *node) { return (size_t)node->nargs * sizeof(sy_node *); }
static size_t regions_bytes(const sy_node *node) { return (size_t)node->nregions * sizeof(sy_func *); }
static size_t ints_bytes(sy_ints ints) { return (size_t)ints.n * sizeof(int64_t); }
static bool same_bytes(const void *a, const void *b, size_t bytes) { return !bytes || memcmp(a, b, bytes) == 0; }

static uint64_t hash_node(const sy_node *node) {
  uint64_t hash = (uint64_t)node->op << 8 ^ (uint64_t)node->type.dtype ^ (uintptr_t)node->body << 16;
  hash = sy_hash(node->type.dims, ints_bytes(sy_dims(node)), hash);
  hash = node->data ? sy_hash(node->data, data_bytes(node), hash) : sy_hash(node->args, args_bytes(node), hash);
  for (int i = 0; i < SY_MAX_ATTRS; i++) {
    if (node->attrs[i].n) hash = sy_hash(node->attrs[i].v, ints_bytes(node->attrs[i]), hash);
  }
  if (node->nregions) hash = sy_hash(node->regions, regions_bytes(node), hash);
  for (int i = 0; i < node->nsettings; i++) hash = sy_hash(&node->settings[i].value, sizeof(double), hash);
  return hash;
}

static bool same_custom_call(const sy_node *a, const sy_node *b) {
  bool same = a->nresults == b->nresults && a->nbytes_attrs == b->nbytes_attrs;
  for (int i = 0; same && i < a->nresults; i++) same = sy_type_equal(&a->result_types[i], &b->result_types[i]);
  for (int i = 0; same && i < a->nbytes_attrs; i++) {
    const sy_bytes_attr *x = &a->bytes_attrs[i], *y = &b->bytes_attrs[i];
    same = strcmp(x->name, y->name) == 0 && x->size == y->size && same_bytes(x->data, y->data, x->size);
  }
  return same;
}

static bool same_node(const sy_node *a, const sy_node *b) {
  bool same = a->op == b->op && sy_type_equal(&a->type, &b->type) && a->body == b->body && a->splat == b->splat &&
              a->nargs == b->nargs && a->nsettings == b->nsettings && same_bytes(a->args, b->args, args_bytes(a)) &&
              a->nregions == b->nregions && same_bytes(a->regions, b->regions, regions_bytes(a)) &&
              same_bytes(a->data, b->data, data_bytes(a)) && (!a->name || strcmp(a->name, b->name) == 0);
  for (int i = 0; same && i < SY_MAX_ATTRS; i++) {
    same = a->attrs[i].n == b->attrs[i].n && same_bytes(a->attrs[i].v, b->attrs[i].v, ints_bytes(a->attrs[i]));
  }
  for (int i = 0; same && i < a->nsettings; i++) {
    const sy_setting *x = &a->settings[i], *y = &b->settings[i];
    same = strcmp(x->name, y->name) == 0 && same_bytes(&x->value, &y->value, sizeof x->value);
  }
  return same && (a->op != SY_OP_CUSTOM_CALL || same_custom_call(a, b));
}

// The slot of the equal node, or the free one where it belongs.
static sy_intern_slot *probe(const sy_func_state *state, uint64_t hash, const sy_node *node) {
  for (size_t i = hash;; i++) {
    sy_intern_slot *slot = &state->slots[i & (2 * (size_t)state->node_capacity - 1)];
    if (!slot->node || (slot->hash == hash && same_node(slot->node, node))) return slot;
  }
}

static bool reserve_node(sy_func *func) {
  sy_func_state *state = sy_state(func);
  if (func->nnodes < state->node_capacity) return true;
  size_t count = (size_t)func->nnodes, capacity = count ? 4 * count : 8;
  sy_node **nodes = sy_module_zalloc(func->module, capacity * sizeof(sy_node *));
  sy_intern_slot *slots = sy_module_zalloc(func->module, 2 * capacity * sizeof *slots), *old = state->slots;
  if (!nodes || !slots) return false;
  for (size_t i = 0; i < count; i++) nodes[i] = func->nodes[i];
  func->nodes = nodes;
  state->slots = slots;
  state->node_capacity = (int)capacity;
  for (size_t i = 0; i < 2 * count; i++) {
    if (old[i].node) *probe(state, old[i].hash, old[i].node) = old[i];
  }
  return true;
}

static stored_node *append(sy_func *func, const sy_node *model) {
  sy_func_state *state = sy_state(func);
  state->weight += 1 + (model->body ? sy_state(model->body)->weight : 0);
  for (int i = 0; i < model->nregions; i++) state->weight += sy_state(model->regions[i])->weight;
  if (state->weight > SY_MAX_NODES) {
    sy_func_fail(func, sy_errorf(SY_INVALID, "a function has more than %d ops", SY_MAX_NODES));
    return NULL;
  }
  stored_node *stored = reserve_node(func) ? sy_module_zalloc(func->module, sizeof *stored) : NULL;
  if (!stored) return NULL;
  stored->node = *model;
  stored->node.id = func->nnodes;
  stored->node.func = func;
  stored->node.results = &stored->self;
  stored->self = func->nodes[func->nnodes++] = &stored->node;
  return stored;
}

sy_node *sy_func_append_indexed(sy_func *func, sy_op op, const sy_type *type, int index, sy_node *of) {
  stored_node *stored = append(func, &(sy_node){.op = op, .type = *type, .nargs = of != NULL, .nresults = 1});
  if (!stored) return NULL;
  stored->index = index;
  stored->source = of;
  stored->node.attrs[SY_INDEX] = (sy_ints){1, &stored->index};
  stored->node.args = &stored->source;
  return &stored->node;
}

static const char *copy_string(sy_module *module, const char *text) {
  return sy_module_copy(module, text, strlen(text) + 1);
}

static void own_custom_call(sy_module *module, sy_node *node) {
  node->result_types = sy_module_copy(module, node->result_types, (size_t)node->nresults * sizeof(sy_type));
  sy_bytes_attr *attrs = sy_module_copy(module, node->bytes_attrs, (size_t)node->nbytes_attrs * sizeof *attrs);
  for (int i = 0; attrs && i < node->nbytes_attrs; i++) {
    attrs[i].name = copy_string(module, attrs[i].name);
    attrs[i].data = sy_module_copy(module, attrs[i].data, attrs[i].size);
  }
  node->bytes_attrs = attrs;
}

// Copies all that the node points to into the module's arena.
static void own_contents(sy_module *module, sy_node *node) {
  node->args = sy_module_copy(module, node->args, args_bytes(node));
  for (int i = 0; i < SY_MAX_ATTRS; i++) {
    sy_ints *attr = &node->attrs[i];
    if (attr->v) attr->v = sy_module_copy(module, attr->v, ints_bytes(*attr));
  }
  if (node->nregions) node->regions = sy_module_copy(module, node->regions, regions_bytes(node));
  if (node->data) node->data = sy_module_copy(module, node->data, data_bytes(node));
  if (node->op == SY_OP_CUSTOM_CALL) own_custom_call(module, node);
  if (!node->name) return;
  node->name = copy_string(module, node->name);
  sy_setting *settings = sy_module_copy(module, node->settings, (size_t)node->nsettings * sizeof *settings);
  for (int i = 0; settings && i < node->nsettings; i++) settings[i].name = copy_string(module, settings[i].name);
  node->settings = settings;
}

static void append_results(sy_node *node) {
  sy_node **results = sy_module_zalloc(node->func->module, (size_t)node->nresults * sizeof(sy_node *));
  for (int i = 0; results && i < node->nresults; i++) {
    sy_type type = sy_result_type(node, i);
    results[i] = sy_func_append_indexed(node->func, SY_OP_RESULT, &type, i, node);
  }
  node->results = results;
}

static sy_error *adopt_body(sy_func_state *user, sy_func_state *body) {
  SY_NEED(user != body && !user->frozen, "a function in use as a body cannot take a body of its own");
  SY_NEED(body->depth < SY_MAX_NESTING, "regions and decompositions nest more than %d deep", SY_MAX_NESTING);
  body->frozen = true;
  if (user->depth <= body->depth) user->depth = body->depth + 1;
  return NULL;
}

// PARAMETER and RESULT nodes are made with their function or op, so interning one only looks it up.
static sy_node *find_indexed(sy_func *func, const sy_node *key) {
  const sy_node *of = key->op == SY_OP_RESULT && key->nargs == 1 ? key->args[0] : NULL;
  int64_t index = key->attrs[SY_INDEX].n == 1 ? sy_attr(key, SY_INDEX) : -1;
  if (key->op == SY_OP_PARAMETER && index >= 0 && index < func->nparams) return func->params[index];
  if (of && of->func == func && index >= 0 && index < of->nresults) return of->results[index];
  return sy_func_fail(func, sy_errorf(SY_INVALID, "there is no such parameter or result"));
}

sy_node *sy_intern(sy_func *func, const sy_node *key) {
  sy_module *module = func->module;
  if (module->error || !reserve_node(func)) return sy_func_placeholder(func);
  if (key->op == SY_OP_PARAMETER || key->op == SY_OP_RESULT) return find_indexed(func, key);
  sy_draft draft;
  sy_error *error = sy_infer(func, key, &draft);
  if (error) return sy_func_fail(func, error);

  uint64_t hash = hash_node(&draft.node);
  sy_intern_slot *slot = probe(sy_state(func), hash, &draft.node);
  if (sy_has_side_effect(&draft.node)) {
    if (draft.node.body && key->op != SY_OP_COMPOSITE && key->op != SY_OP_MANUAL)
      return sy_func_fail(func, sy_errorf(SY_UNIMPLEMENTED, "the region of %s cannot call back", sy_ops[key->op].name));
    sy_state(func)->has_side_effect = true;
  } else if (slot->node) {
    return slot->node;
  }
  if (draft.node.body) sy_module_fail(module, adopt_body(sy_state(func), sy_state(draft.node.body)));
  for (int i = 0; i < draft.node.nregions; i++) {
    sy_module_fail(module, adopt_body(sy_state(func), sy_state(draft.node.regions[i])));
  }
  own_contents(module, &draft.node);
  stored_node *stored = module->error ? NULL : append(func, &draft.node);
  if (!stored) return sy_func_placeholder(func);
  *slot = (sy_intern_slot){hash, &stored->node};
  if (stored->node.nresults > 1) append_results(&stored->node);
  return module->error ? sy_func_placeholder(func) : &stored->node;
}
