// Custom calls and barriers, which are printed for XLA and never read back.
#include <stdlib.h>

#include "check.h"
#include "ir/core/copy.h"
#include "ir/core/custom_call.h"
#include "ir/print/print.h"
#include "samples.h"

static const sy_type results[] = {{SY_F32, 2, {2, 3}}, {SY_U8, 0, {0}}};

static sy_node *call_kernel(sy_node *x, const char *config, size_t size, sy_ints layout, sy_ints aliases) {
  sy_kernel_call call = {.target = "__cudnn$fmhaSoftmax",
                         .api_version = 2,
                         .nresults = 2,
                         .results = results,
                         .operand_layouts = &layout,
                         .aliases = aliases,
                         .nattrs = 1,
                         .attrs = &(sy_bytes_attr){"backend_config", config, size}};
  return sy_custom_call(x->func, 1, &x, &call);
}

static void a_copy_prints_every_attribute(void) {
  sy_node *x = F32(new_main(), 2, 3), *call = call_kernel(x, "{\"a\":\0\xff\\}", 9, SY_INTS(0, 1), SY_INTS(0, 0));
  sy_func_return(x->func, 2, sy_optimization_barrier(2, call->results)->results);
  sy_module *copy = NULL;
  char *text = NULL;
  if (!CHECK_OK(sy_module_create_like(x->func->module, &copy))) return;
  sy_func_copy(x->func, sy_module_main(copy), &(sy_rewrite){.nested = true}, NULL);
  sy_module_destroy(x->func->module);
  const char *expected[] = {
      "call_target_name = \"__cudnn$fmhaSoftmax\", api_version = 2 : i32",
      "operand_layouts = [dense<[0, 1]> : tensor<2xindex>]",
      "result_layouts = [dense<[1, 0]> : tensor<2xindex>, dense<> : tensor<0xindex>]",
      "<output_tuple_indices = [0], operand_index = 0, operand_tuple_indices = []>",
      "backend_config = \"{\\22a\\22:\\00\\FF\\5C}\"",
      "optimization_barrier\"(%a1#0, %a1#1) : (tensor<2x3xf32>, tensor<ui8>) -> (tensor<2x3xf32>, tensor<ui8>)"};
  bool printed = CHECK_OK(sy_print(copy, &text, &(size_t){0}));
  for (int i = 0; printed && i < SY_COUNT(expected); i++)
    check_report(strstr(text, expected[i]), __FILE__, __LINE__, expected[i]);
  free(text);
  sy_module_destroy(copy);
}

static void calls_are_merged_only_if_their_bytes_are_equal(void) {
  sy_node *x = F32(new_main(), 2, 3), *first = call_kernel(x, "a\0b", 3, SY_NO_INTS, SY_NO_INTS);
  CHECK(call_kernel(x, "a\0b", 3, SY_INTS(1, 0), SY_NO_INTS) == first);
  CHECK(call_kernel(x, "a\0c", 3, SY_NO_INTS, SY_NO_INTS) != first);
  sy_module_destroy(x->func->module);
}

static void check_refused(sy_ints layout, sy_ints aliases, const char *words) {
  sy_node *x = F32(new_main(), 2, 3);
  call_kernel(x, "", 0, layout, aliases);
  CHECK_ERROR(sy_module_check(x->func->module), SY_INVALID, words);
  sy_module_destroy(x->func->module);
}

static void wrong_layouts_and_aliases_are_refused(void) {
  check_refused(SY_INTS(0), SY_NO_INTS, "each dimension");
  check_refused(SY_INTS(1, 1), SY_NO_INTS, "used twice");
  check_refused(SY_NO_INTS, SY_INTS(1, 0), "the same type");
}

int main(void) {
  RUN(a_copy_prints_every_attribute);
  RUN(calls_are_merged_only_if_their_bytes_are_equal);
  RUN(wrong_layouts_and_aliases_are_refused);
  return check_summary();
}
