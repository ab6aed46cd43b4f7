#include "runtime/kernels/exported.h"

#include "ir/core/copy.h"
#include "ir/core/custom_call.h"
#include "ir/core/module.h"
#include "ir/read/read.h"

#define TARGET "systolic.exported"

const sy_func *sy_adopt_function(sy_module *module, sy_module *source) {
  sy_func *copy = sy_func_copy(sy_module_main(source), sy_func_create(module), &(sy_rewrite){.nested = true}, NULL);
  sy_module_destroy(source);
  return copy;
}

sy_node *sy_call_function(sy_func *into, const sy_func *callee, int nargs, sy_node *const *args) {
  return sy_intern(into,
                   &(sy_node){.op = SY_OP_COMPOSITE, .nargs = nargs, .args = args, .name = TARGET, .body = callee});
}

static sy_node *call_bytecode(sy_func *into, sy_bytes bytecode, int nargs, sy_node *const *args) {
  sy_module *source = NULL;
  sy_error *error = sy_read_exported(bytecode.data, bytecode.size, &source);
  if (error) return sy_func_fail(into, sy_error_context(error, "reading the function that JAX exported"));
  return sy_call_function(into, sy_adopt_function(into->module, source), nargs, args);
}

// Each form is called here once, so that a mistake is reported by the op and not by a later compile. Those calls stay
// unused.
sy_node *sy_exported_call(sy_func *func, const sy_exported *function, int nargs, sy_node *const *args) {
  const sy_bytes_attr forms[] = {{"native", function->native.data, function->native.size},
                                 {"interpreted", function->interpreted.data, function->interpreted.size}};
  const sy_node *trial = call_bytecode(func, forms[0].size ? function->native : function->interpreted, nargs, args);
  if (forms[0].size && forms[1].size) call_bytecode(func, function->interpreted, nargs, args);
  if (trial->nresults > SY_MAX_RESULTS)
    return sy_func_fail(func, sy_errorf(SY_INVALID, "a JAX function may have at most %d results", SY_MAX_RESULTS));
  sy_type results[SY_MAX_RESULTS];
  for (int i = 0; i < trial->nresults; i++) results[i] = trial->results[i]->type;
  const sy_kernel_call call = {
      .target = TARGET, .nresults = trial->nresults, .results = results, .nattrs = 2, .attrs = forms};
  return sy_custom_call(func, nargs, args, &call);
}

bool sy_is_exported_call(const sy_node *node) {
  return node->op == SY_OP_CUSTOM_CALL && strcmp(node->name, TARGET) == 0;
}

sy_node *sy_expand_exported_call(sy_func *into, const sy_node *call, bool native, sy_node *const *args) {
  const sy_bytes_attr *form = &call->bytes_attrs[!native];
  return call_bytecode(into, (sy_bytes){form->data, form->size}, call->nargs, args);
}
