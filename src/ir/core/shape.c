// What all shape rules share, and the rules of constants, pointwise ops and composites.
#include "ir/core/shape.h"

#include "ir/core/attrs.h"
#include "ir/core/module.h"
#include "ir/core/type_text.h"

static const int64_t zeros[SY_LONGEST_ATTR];

sy_error *sy_type_check(const sy_type *type) {
  SY_NEED((unsigned)type->dtype < SY_DTYPE_COUNT, "unknown element type %d", (int)type->dtype);
  SY_NEED(type->rank >= 0 && type->rank <= SY_MAX_RANK, "rank %d is not between 0 and %d", type->rank, SY_MAX_RANK);
  int64_t bytes = sy_dtype_bytes(type->dtype);
  for (int i = 0; i < type->rank; i++) {
    SY_NEED(type->dims[i] >= 0, "size %" PRId64 " is negative", type->dims[i]);
    bool overflows = __builtin_mul_overflow(bytes, sy_max64(type->dims[i], 1), &bytes);
    SY_NEED(!overflows && bytes <= SY_MAX_BYTES, "the array is too large");
  }
  return NULL;
}

sy_error *sy_need_dim(int64_t dim, int rank) {
  SY_NEED(dim >= 0 && dim < rank, "dimension %" PRId64 " is out of range for rank %d", dim, rank);
  return NULL;
}

sy_error *sy_take_dims(sy_ints dims, int rank, sy_dim_set *set, const char *what) {
  for (int i = 0; i < dims.n; i++) {
    sy_error *error = sy_need_dim(dims.v[i], rank);
    if (error) return sy_error_context(error, "%s", what);
    SY_NEED(!sy_has_dim(*set, dims.v[i]), "%s: dimension %" PRId64 " is used twice", what, dims.v[i]);
    *set |= 1U << dims.v[i];
  }
  return NULL;
}

sy_error *sy_need_length(sy_ints list, int length, const char *what) {
  SY_NEED(list.n == length, "%s: expected %d entries, got %d", what, length, list.n);
  return NULL;
}

sy_error *sy_fill_list(sy_ints *list, int length, int fill, const char *what) {
  static const int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  _Static_assert(SY_COUNT(ones) == SY_MAX_RANK, "one for each dimension");
  if (!list->n) *list = (sy_ints){length, fill ? ones : zeros};
  return sy_need_length(*list, length, what);
}

sy_error *sy_append_dims(sy_type *to, const sy_type *from, sy_dim_set except) {
  for (int i = 0; i < from->rank; i++) {
    if (sy_has_dim(except, i)) continue;
    SY_NEED(to->rank < SY_MAX_RANK, "the result has more than %d dimensions", SY_MAX_RANK);
    to->dims[to->rank++] = from->dims[i];
  }
  return NULL;
}

int64_t sy_dilated(int64_t size, int64_t step) {
  int64_t span;
  if (size == 0) return 0;
  return 1 + (__builtin_mul_overflow(size - 1, step, &span) ? SY_MAX_BYTES : sy_min64(span, SY_MAX_BYTES));
}

sy_type sy_result_type(const sy_node *node, int index) {
  if (node->op == SY_OP_COMPOSITE) return node->body->results[index]->type;
  if (node->op == SY_OP_CUSTOM_CALL) return node->result_types[index];
  if (node->op == SY_OP_OPTIMIZATION_BARRIER) return node->args[index]->type;
  if (node->op == SY_OP_MANUAL) return sy_manual_result_type(node, index);
  if (node->nregions) return node->regions[node->nregions - 1]->results[index]->type;
  sy_type type = node->type;
  type.dtype = node->args[index]->type.dtype;
  return type;
}

// A constant whose elements are all alike becomes a splat.
static sy_error *sy_rule_given(sy_draft *draft) {
  sy_node *node = &draft->node;
  int64_t count = sy_type_count(&node->type), width = sy_dtype_bytes(node->type.dtype);
  if (!count) node->data = zeros;
  SY_NEED(node->data, "the elements are missing");
  const unsigned char *bytes = node->data;
  node->splat = node->splat || count <= 1 || memcmp(bytes, bytes + width, (size_t)((count - 1) * width)) == 0;
  for (int64_t i = 0; node->type.dtype == SY_BOOL && i < (node->splat ? 1 : count); i++) {
    SY_NEED(bytes[i] <= 1, "a bool must be 0 or 1");
  }
  return NULL;
}

static sy_error *sy_rule_iota(sy_draft *draft) {
  SY_NEED(draft->node.type.dtype != SY_BOOL, "cannot count in bools");
  SY_TRY(sy_need_length(draft->node.attrs[SY_DIM], 1, "iota_dimension"));
  return sy_need_dim(sy_attr(&draft->node, SY_DIM), draft->node.type.rank);
}

static sy_error *sy_rule_same(sy_draft *draft) {
  const sy_node *node = &draft->node;
  for (int i = 1; i < node->nargs; i++)
    SY_NEED(sy_type_equal(&node->args[i]->type, &node->type), "the operands differ in type");
  return NULL;
}

static sy_error *sy_rule_barrier(sy_draft *draft) {
  SY_NEED(draft->node.nargs <= SY_MAX_RESULTS, "there are more than %d operands", SY_MAX_RESULTS);
  draft->node.nresults = draft->node.nargs;
  return NULL;
}

static sy_error *same_if(sy_draft *draft, bool allowed, const char *kinds) {
  SY_NEED(allowed, "the elements must be %s", kinds);
  return sy_rule_same(draft);
}

static sy_error *sy_rule_number(sy_draft *draft) {
  sy_dtype dtype = draft->node.type.dtype;
  SY_NEED(draft->node.op != SY_OP_REMAINDER || !sy_is_complex(dtype), "the elements must be real");
  return same_if(draft, dtype != SY_BOOL, "numbers");
}

static sy_error *sy_rule_signed_number(sy_draft *draft) {
  sy_dtype dtype = draft->node.type.dtype;
  if (draft->node.op == SY_OP_ABS) draft->node.type.dtype = sy_part_dtype(dtype);
  return same_if(draft, dtype != SY_BOOL && !sy_is_unsigned(dtype), "signed numbers");
}

static sy_error *sy_rule_floating(sy_draft *draft) {
  sy_op op = draft->node.op;
  sy_dtype dtype = draft->node.type.dtype;
  bool rounds = op == SY_OP_FLOOR || op == SY_OP_CEIL || op == SY_OP_ROUND_EVEN;
  return same_if(draft, sy_is_float(dtype) || (sy_is_complex(dtype) && !rounds), "floats");
}

static sy_error *sy_rule_part(sy_draft *draft) {
  SY_TRY(sy_rule_floating(draft));
  draft->node.type.dtype = sy_part_dtype(draft->node.type.dtype);
  return NULL;
}

static sy_error *sy_rule_pair(sy_draft *draft) {
  sy_dtype dtype = draft->node.type.dtype;
  SY_TRY(same_if(draft, dtype == SY_F32 || dtype == SY_F64, "f32 or f64"));
  draft->node.type.dtype = sy_complex_dtype(dtype);
  return NULL;
}

static sy_error *sy_rule_integer(sy_draft *draft) {
  return same_if(draft, sy_is_integer(draft->node.type.dtype), "integers");
}

static sy_error *sy_rule_bits(sy_draft *draft) {
  sy_dtype dtype = draft->node.type.dtype;
  return same_if(draft, dtype == SY_BOOL || sy_is_integer(dtype), "integers or bools");
}

static sy_error *sy_rule_compare(sy_draft *draft) {
  sy_node *node = &draft->node;
  SY_TRY(sy_rule_same(draft));
  SY_NEED(!sy_attr(node, SY_COMPARE_TOTAL) || sy_is_float(node->type.dtype), "a total order is only for floats");
  SY_NEED(!sy_is_complex(node->type.dtype) || sy_attr(node, SY_COMPARE_DIRECTION) <= SY_NE,
          "complex numbers have no order");
  node->type.dtype = SY_BOOL;
  return NULL;
}

static sy_error *sy_rule_select(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_type *condition = &node->args[0]->type;
  node->type = node->args[1]->type;
  SY_NEED(sy_type_equal(&node->type, &node->args[2]->type), "the two choices differ in type");
  SY_NEED(condition->dtype == SY_BOOL && sy_same_dims(condition, &node->type),
          "the condition must be bools with the sizes of the choices");
  return NULL;
}

static sy_error *sy_rule_convert(sy_draft *draft) {
  (void)draft; // any element type converts to any other
  return NULL;
}

static sy_error *sy_rule_bitcast(sy_draft *draft) {
  sy_type *type = &draft->node.type;
  sy_dtype from = draft->node.args[0]->type.dtype;
  SY_NEED((from == SY_BOOL) == (type->dtype == SY_BOOL), "a bool has no bits to reinterpret");
  SY_NEED(sy_is_complex(from) == sy_is_complex(type->dtype), "both types must be complex, or neither");
  int old_width = sy_dtype_bytes(from), new_width = sy_dtype_bytes(type->dtype);
  if (new_width < old_width) return sy_append_dims(type, &(sy_type){.rank = 1, .dims = {old_width / new_width}}, 0);
  if (new_width == old_width) return NULL;
  SY_NEED(type->rank > 0 && type->dims[type->rank - 1] == new_width / old_width, "the last size must be %d",
          new_width / old_width);
  type->rank--;
  return NULL;
}

static sy_error *sy_rule_reduce_precision(sy_draft *draft) {
  const sy_node *node = &draft->node;
  SY_NEED(sy_attr(node, SY_EXPONENT_BITS) >= 1, "there must be an exponent bit");
  return same_if(draft, sy_is_float(node->type.dtype), "floats");
}

bool sy_is_plain_name(const char *name) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789.";
  return name && name[0] >= 'A' && !name[strspn(name, allowed)];
}

static sy_error *sy_rule_composite(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_func *body = node->body;
  SY_NEED(sy_is_plain_name(node->name) && strchr(node->name, '.'), "the name must look like namespace.op");
  SY_NEED(node->nsettings >= 0 && node->nsettings <= SY_MAX_SETTINGS, "there are more than %d settings",
          SY_MAX_SETTINGS);
  for (int i = 0; i < node->nsettings; i++) {
    const char *name = node->settings[i].name;
    SY_NEED(sy_is_plain_name(name), "a setting's name must be an identifier");
    for (int j = 0; j < i; j++) SY_NEED(strcmp(name, node->settings[j].name) != 0, "%s is set twice", name);
  }
  SY_NEED(body->nparams == node->nargs, "the decomposition takes %d operands", body->nparams);
  for (int i = 0; i < node->nargs; i++) {
    SY_NEED(sy_type_equal(&node->args[i]->type, &body->params[i]->type),
            "the decomposition takes another type for operand %d", i);
  }
  SY_NEED(body->nresults >= 1, "the decomposition must have a result");
  node->nresults = body->nresults;
  node->type = body->results[0]->type;
  return NULL;
}

static bool is_in_range(const sy_attr_info *info, int64_t value) {
  switch (info->form) {
  case SY_FORM_I32: return value >= 0 && value <= INT32_MAX;
  case SY_FORM_BOOL:
  case SY_FORM_UNIT:
  case SY_FORM_COMPARE_TYPE: return value == 0 || value == 1;
  case SY_FORM_ENUM: return value >= 0 && value < SY_COUNT(info->choices->words) && info->choices->words[value];
  case SY_FORM_PRECISION: return value >= SY_PRECISION_DEFAULT && value <= SY_PRECISION_HIGHEST;
  default: return value >= -SY_MAX_BYTES && value <= SY_MAX_BYTES;
  }
}

static sy_error *take_attrs(const sy_attr_info *info, const sy_node *key, sy_node *node) {
  for (; info->name; info++) {
    if (info->fields) SY_TRY(take_attrs(info->fields, key, node));
    bool single = sy_form_is_single(info->form);
    for (int place = info->place; place < info->place + sy_form_places(info->form); place++) {
      sy_ints attr = key->attrs[place].n ? key->attrs[place] : (sy_ints){single, &info->absent};
      int longest = info->form == SY_FORM_MATRIX ? 1 + 2 * SY_MAX_REPLICAS : SY_LONGEST_ATTR;
      if (key->op == SY_OP_MANUAL || key->op == SY_OP_CUSTOM_CALL) longest = INT32_MAX;
      SY_NEED(attr.n >= 0 && attr.n <= (single ? 1 : longest), "%s has too many entries", info->name);
      for (int i = 0; i < attr.n; i++) {
        SY_NEED(is_in_range(info, attr.v[i]), "%s: %" PRId64 " is out of range", info->name, attr.v[i]);
      }
      node->attrs[place] = attr;
    }
  }
  return NULL;
}

static sy_error *need_body(const sy_func *user, const sy_func *body) {
  SY_NEED(body && body->module == user->module && sy_state(body)->returned,
          "the body must be a function of this module that has returned");
  return NULL;
}

// Copies the fields of the key that only some ops have.
static sy_error *take_extras(const sy_func *func, const sy_node *key, sy_node *node) {
  if (key->op == SY_OP_CONSTANT) {
    node->data = key->data;
    node->splat = key->splat;
  }
  if (key->op == SY_OP_COMPOSITE) {
    node->name = key->name;
    node->nsettings = key->nsettings;
    node->settings = key->settings;
  }
  if (key->op == SY_OP_CUSTOM_CALL) {
    node->name = key->name;
    node->nresults = key->nresults;
    node->result_types = key->result_types;
    node->nbytes_attrs = key->nbytes_attrs;
    node->bytes_attrs = key->bytes_attrs;
  }
  if (key->op == SY_OP_COMPOSITE || sy_op_has_region(key->op)) {
    node->body = key->body;
    SY_TRY(need_body(func, key->body));
  }
  if (key->op == SY_OP_WHILE || key->op == SY_OP_CASE) {
    node->nregions = key->nregions;
    node->regions = key->regions;
    for (int i = 0; i < key->nregions; i++) SY_TRY(need_body(func, key->regions[i]));
  }
  return NULL;
}

static sy_type starting_type(const sy_node *key) {
  sy_op op = key->op;
  if (!key->nargs) return op == SY_OP_CONSTANT || op == SY_OP_IOTA ? key->type : (sy_type){0};
  bool gives_sizes = op == SY_OP_BROADCAST || op == SY_OP_RESHAPE;
  bool gives_dtype = op == SY_OP_CONVERT || op == SY_OP_BITCAST || sy_ops[op].traits & SY_CONTRACTS;
  sy_type type = gives_sizes ? key->type : key->args[0]->type;
  type.dtype = gives_dtype ? key->type.dtype : key->args[0]->type.dtype;
  return type;
}

static sy_error *apply_rule(const sy_func *func, const sy_node *key, sy_draft *draft) {
#define SY_OP_RULE(id, name, arity, traits, rule) sy_rule_##rule,
  static sy_rule *const rules[] = {SY_OPS(SY_OP_RULE)};
#undef SY_OP_RULE
  sy_node *node = &draft->node;
  *node = (sy_node){.op = key->op, .type = starting_type(key), .nargs = key->nargs, .args = key->args, .nresults = 1};
  SY_TRY(sy_type_check(&node->type));
  SY_TRY(take_attrs(sy_op_attrs(key->op), key, node));
  SY_TRY(take_extras(func, key, node));
  SY_TRY(rules[key->op](draft));
  for (int i = 1; i < node->nresults; i++) {
    sy_type type = sy_result_type(node, i);
    SY_TRY(sy_type_check(&type));
  }
  for (int i = node->type.rank; i < SY_MAX_RANK; i++) node->type.dims[i] = 0;
  return sy_type_check(&node->type);
}

// Puts the op and its first operands' types in front of an error.
static sy_error *describe_op(sy_error *error, const sy_node *key) {
  enum { SHOWN = 4 };
  char types[SHOWN * (SY_TYPE_TEXT + 2)] = "", *at = types;
  for (int i = 0; i < key->nargs && i < SHOWN; i++) {
    if (i) at = stpcpy(at, ", ");
    at += sy_type_text(&key->args[i]->type, at);
  }
  return sy_error_context(error, "%s(%s%s)", sy_ops[key->op].name, types, key->nargs > SHOWN ? ", ..." : "");
}

sy_error *sy_infer(sy_func *func, const sy_node *key, sy_draft *draft) {
  SY_NEED((unsigned)key->op < SY_OP_COUNT, "unknown op %d", (int)key->op);
  const sy_op_info *info = &sy_ops[key->op];
  bool needs_operand = key->op != SY_OP_COMPOSITE && key->op != SY_OP_MANUAL && key->op != SY_OP_CUSTOM_CALL;
  SY_NEED(info->arity < 0 ? key->nargs >= needs_operand : key->nargs == info->arity, "%s cannot take %d operands",
          info->name, key->nargs);
  for (int i = 0; i < key->nargs; i++) {
    const sy_node *arg = key->args[i];
    SY_NEED(arg && arg->func == func && arg->nresults == 1, "%s: operand %d is not a single value of this function",
            info->name, i);
  }
  sy_error *error = apply_rule(func, key, draft);
  return error ? describe_op(error, key) : NULL;
}
