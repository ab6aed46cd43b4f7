#include "regions.h"

#include "ir/core/control.h"

sy_node *scalar_parameter(sy_func *body, sy_dtype dtype) { return sy_parameter(body, &(sy_type){.dtype = dtype}); }

// a comes first by its key, or ties and comes first by the second key.
static sy_node *comes_first(sy_direction by_key, sy_node *a, sy_node *b, sy_direction by_second, sy_node *i,
                            sy_node *j) {
  sy_node *tie = sy_binary(SY_OP_AND, sy_compare(SY_EQ, a, b), sy_compare(by_second, i, j));
  return sy_binary(SY_OP_OR, sy_compare(by_key, a, b), tie);
}

const sy_func *argmax_region(sy_module *module, sy_dtype dtype) {
  sy_func *body = sy_func_create(module);
  sy_node *a = scalar_parameter(body, dtype);
  sy_node *i = scalar_parameter(body, SY_I32);
  sy_node *b = scalar_parameter(body, dtype);
  sy_node *j = scalar_parameter(body, SY_I32);
  sy_node *first = comes_first(SY_GT, a, b, SY_LT, i, j);
  sy_func_return(body, 2, (sy_node *[]){sy_select(first, a, b), sy_select(first, i, j)});
  return body;
}

const sy_func *larger_region(sy_module *module, sy_dtype dtype) {
  sy_func *body = sy_func_create(module);
  sy_node *a = scalar_parameter(body, dtype);
  sy_node *b = scalar_parameter(body, dtype);
  sy_func_return(body, 1, (sy_node *[]){sy_select(sy_compare(SY_GT, a, b), a, b)});
  return body;
}

const sy_func *branching_larger_region(sy_module *module, sy_dtype dtype) {
  const sy_func *branches[2];
  for (int i = 0; i < 2; i++) {
    sy_func *branch = sy_func_create(module);
    for (int k = 0; k < 2; k++) scalar_parameter(branch, dtype);
    sy_func_return(branch, 1, &branch->params[i]);
    branches[i] = branch;
  }
  sy_func *body = sy_func_create(module);
  sy_node *a = scalar_parameter(body, dtype);
  sy_node *b = scalar_parameter(body, dtype);
  sy_node *args[] = {sy_convert(sy_compare(SY_LT, a, b), SY_I32), a, b};
  sy_func_return(body, 1, (sy_node *[]){sy_case(3, args, 2, branches)});
  return body;
}

const sy_func *order_region(sy_module *module, sy_dtype dtype, sy_direction direction, bool ties) {
  sy_func *body = sy_func_create(module);
  sy_node *a = scalar_parameter(body, dtype);
  sy_node *b = scalar_parameter(body, dtype);
  sy_node *i = scalar_parameter(body, SY_I32);
  sy_node *j = scalar_parameter(body, SY_I32);
  sy_func_return(body, 1,
                 (sy_node *[]){ties ? comes_first(direction, a, b, SY_GT, i, j) : sy_compare(direction, a, b)});
  return body;
}
