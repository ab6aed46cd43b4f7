// The declaration of an op's parameters. It is written once, in the op's row, and has three readers: lowerings learn
// from it how each argument enters a program, engines check the calls in a file against it, and the binding compares
// it with the schema in the running PyTorch.
//
// A declaration is PyTorch's schema without defaults, such as "Tensor self, int dim, bool keepdim -> (Tensor, Tensor)".
// The arrow is left out for a result of one tensor. Each parameter is `[role] type[?][!] name`:
//
//   role  one of the words of sy_role
//   type  as PyTorch spells it, with int for SymInt. `Tensor|Scalar` takes either, so one row can serve both overloads
//   ?     it may be none
//   !     the op writes to it
//   name  PyTorch's, or several joined by | if releases differ
#pragma once

#include <stdbool.h>

enum { SY_MAX_INPUTS = 20, SY_MAX_RETURNS = 5 };

typedef enum sy_param_type {
  SY_PARAM_TENSOR,
  SY_PARAM_TENSOR_OR_SCALAR,
  SY_PARAM_SCALAR,
  SY_PARAM_TENSORS,
  SY_PARAM_OPTIONAL_TENSORS,
  SY_PARAM_FLOAT,
  SY_PARAM_FLOATS,
  SY_PARAM_INT, // also bool
  SY_PARAM_INTS,
  SY_PARAM_STRING,
  SY_PARAM_DTYPE,
  SY_PARAM_FORMAT,
  SY_PARAM_BINDING, // a Device, Layout or Generator, which only the binding acts on
} sy_param_type;

// Without a role, a Scalar is an input of the program and a float is a constant in it. Pointwise ops give some of the
// roles a further meaning, which their header describes.
typedef enum sy_role {
  SY_ROLE_NONE,
  SY_ROLE_FIXED,       // `fixed`: a number that is a constant in the program, so the lowering may look at its value
  SY_ROLE_COEFFICIENT, // `coefficient`: a number that is an input of the program, even if it is a float
  SY_ROLE_MULTIPLIER,  // `multiplier`: a coefficient that is fixed when it is 0 or 1, which saves the multiplication
  SY_ROLE_EXPONENT,    // `exponent`: a number that is fixed when it is a multiple of 0.5 up to 3
  SY_ROLE_FILL,        // `fill`: a value that becomes an element of the first argument's type, and must fit it
  SY_ROLE_BOUND,       // `bound`: a limit on the result, which must fit that type unless it promotes the result
  SY_ROLE_CONDITION,   // `condition`: a tensor of bools that selects
  SY_ROLE_WRITTEN,     // `written`: a tensor that the op writes to, whether or not PyTorch's schema says so
  SY_ROLE_STRIDED,     // `strided`: a tensor whose own strides the lowering must see, so it is never packed first
  SY_ROLE_UNUSED,      // `unused`: the result does not depend on it
} sy_role;

typedef struct sy_param {
  sy_param_type type;
  sy_role role;
  bool optional, written;
} sy_param;

// One overload, with its declaration parsed.
typedef struct sy_schema {
  char qualified_name[96]; // "aten::add.Tensor"
  const char *name;        // "add.Tensor"; the name of an op outside ATen keeps its namespace
  const char *declaration;
  int count; // of the parameters, or -1 if the declaration is malformed
  sy_param params[SY_MAX_INPUTS];
  bool has_results;
  bool has_out; // the last parameter is an out= tensor
} sy_schema;

// Makes the schema of the first of `names`, which are separated by spaces, and returns the remaining names.
const char *sy_schema_parse(const char *names, const char *declaration, sy_schema *out);

// Whether a lowering written for `declaration` can serve an op whose schema is `actual`, in the same notation. The
// parameters must agree in number, order and name, and each must take whatever the actual one allows.
bool sy_declaration_accepts(const char *declaration, const char *actual);

// `schema` is NULL for the ops that are Systolic's own and are in no table.
static inline sy_role sy_role_at(const sy_schema *schema, int place) {
  return schema && place < schema->count ? schema->params[place].role : SY_ROLE_NONE;
}
