// Calls, regions that use outer values, tuples, and the limits on them.
#include <stdarg.h>
#include <stdlib.h>

#include "check.h"
#include "ir/core/control.h"
#include "ir/import/source.h"
#include "ir/read/read.h"

#define F "tensor<f32>"
#define BINARY(result, op, a, b) result " = \"stablehlo." op "\"(" a ", " b ") : (" F ", " F ") -> " F "\n"
#define CONSTANT(result, value) result " = \"stablehlo.constant\"() {value = dense<" value "> : " F "} : () -> " F "\n"
#define LESS(result, a, b)                                                                                           \
  result " = \"stablehlo.compare\"(" a ", " b ") {comparison_direction = #stablehlo<comparison_direction LT>} : (" F \
         ", " F ") -> tensor<i1>\n"
#define YIELD(value, type) "\"stablehlo.return\"(" value ") : (" type ") -> ()\n"
#define RETURN(value) "\"func.return\"(" value ") : (" F ") -> ()\n"

static char text[1 << 18];
static size_t length;

SY_PRINTF(1) static void append(const char *format, ...) {
  va_list args;
  va_start(args, format);
  length += (size_t)vsnprintf(text + length, sizeof text - length, format, args);
  va_end(args);
  if (length >= sizeof text) abort();
}

// Starts a module with a main of (%x, %y), which may go on with further functions.
static void begin(const char *body) {
  length = 0;
  append("\"builtin.module\"() ({\"func.func\"() ({^bb0(%%x: " F ", %%y: " F
         "):\n%s}) {sym_name = \"main\"} : () -> ()\n",
         body);
}

static sy_error *finish(sy_module **out) {
  append("}) : () -> ()");
  return sy_read_text(text, length, out);
}

static sy_func *finish_main(void) {
  sy_module *module = NULL;
  if (!CHECK_OK(finish(&module))) abort();
  return sy_module_main(module);
}

static sy_error *refusal(const char *body) {
  begin(body);
  sy_module *module = NULL;
  sy_error *error = finish(&module);
  sy_module_destroy(module);
  return error;
}

// main calls f0, and each function calls the next one or two times. The last does what `leaf` says.
static void begin_chain(int count, bool twice, const char *leaf) {
  begin("%r = \"func.call\"(%x) {callee = @f0} : (" F ") -> " F RETURN("%r"));
  for (int i = 0; i <= count; i++) {
    append("\"func.func\"() ({^bb0(%%x: " F "):\n");
    const char *call = "\"func.call\"";
    if (i < count) append("%%%c = %s(%%x) {callee = @f%d} : (" F ") -> " F "\n", twice ? 'a' : 'r', call, i + 1);
    if (i < count && twice) append("%%r = %s(%%a) {callee = @f%d} : (" F ") -> " F "\n", call, i + 1);
    append("%s%s}) {sym_name = \"f%d\"} : () -> ()\n", i < count ? "" : leaf, RETURN("%r"), i);
  }
}

static void inlines_calls(void) {
  begin_chain(3, true, BINARY("%r", "add", "%x", "%x"));
  sy_func *f = finish_main();
  int adds = 0;
  for (const sy_node *node = f->results[0]; node->op == SY_OP_ADD; node = node->args[0]) adds++;
  CHECK(adds == 8 && f->nnodes == 10);
  sy_module_destroy(f->module);
}

static void bounds_calls(void) {
  begin_chain(3, false, "%r = \"func.call\"(%x) {callee = @f1} : (" F ") -> " F);
  CHECK_ERROR(finish(NULL), SY_INVALID, "'f1' uses itself");
  begin_chain(SY_MAX_CALLS, false, CONSTANT("%r", "1.0"));
  CHECK_ERROR(finish(NULL), SY_INVALID, "nest more than");
  begin_chain(60, true, "%r = \"stablehlo.optimization_barrier\"(%x) : (" F ") -> " F);
  CHECK_ERROR(finish(NULL), SY_INVALID, "too large once its calls are inlined");
}

// %y is used only by a branch within the body, and %x only by the condition.
static void closes_regions(void) {
  // clang-format off
  begin(CONSTANT("%one", "1.0")
        "%r = \"stablehlo.while\"(%one) ({^bb0(%i: " F "):" LESS("%c", "%i", "%x") YIELD("%c", "tensor<i1>") "},"
        "{^bb0(%i: " F "):" LESS("%c", "%one", "%i")
        "  %n = \"stablehlo.if\"(%c) ({" BINARY("%s", "add", "%i", "%y") YIELD("%s", F) "}, {" YIELD("%one", F) "})"
        "    : (tensor<i1>) -> " F YIELD("%n", F) "}) : (" F ") -> " F RETURN("%r"));
  // clang-format on
  sy_func *f = finish_main();
  const sy_node *loop = f->results[0]->args[0];
  CHECK(loop->op == SY_OP_WHILE && loop->nargs == 3 && loop->args[1] == f->params[0] && loop->args[2] == f->params[1]);
  CHECK(!sy_while_keeps(loop, 0) && sy_while_keeps(loop, 1) && sy_while_keeps(loop, 2));
  const sy_func *body = loop->regions[SY_WHILE_BODY];
  const sy_node *choice = body->results[0];
  CHECK(choice->op == SY_OP_CASE && choice->nargs == 3 && choice->args[2] == body->params[2]);
  CHECK(choice->regions[0]->results[0]->op == SY_OP_ADD && choice->regions[1]->results[0]->op == SY_OP_CONSTANT);
  sy_module_destroy(f->module);
}

static void a_reduction_takes_only_constants_from_outside(void) {
#define REDUCE(outer)                                                                                \
  CONSTANT("%one", "1.0")                                                                            \
  BINARY("%two", "add", "%one", "%one")                                                              \
  "%r = \"stablehlo.reduce\"(%x, %y) ({^bb0(%a: " F ", %b: " F "):" BINARY("%s", "add", "%a", outer) \
      YIELD("%s", F) "}) {dimensions = array<i64>} : (" F ", " F ") -> " F RETURN("%r")
  CHECK_OK(refusal(REDUCE("%two")));
  CHECK_ERROR(refusal(REDUCE("%x")), SY_UNIMPLEMENTED, "only constants from outside");
}

static void append_list(int count, const char *before, const char *after, bool numbered) {
  for (int i = 0; i < count; i++) {
    append("%s%s", i ? ", " : "", before);
    if (numbered) append("%d", i);
    append("%s", after);
  }
}

static void loops_carry_any_number_of_values(void) {
  static const int counts[] = {0, 1000};
  for (int c = 0; c < SY_COUNT(counts); c++) {
    int count = counts[c];
    begin("%r = \"func.call\"(%x) {callee = @f} : (" F ") -> " F RETURN("%r"));
    append("\"func.func\"() ({^bb0(%%x: " F "): %s\"stablehlo.while\"(", count ? "%r:1000 = " : "");
    append_list(count, "%x", "", false);
    append(") ({^bb0(");
    append_list(count, "%v", ": " F, true);
    append("): %s}, {^bb0(", LESS("%c", "%x", "%x") YIELD("%c", "tensor<i1>"));
    append_list(count, "%v", ": " F, true);
    append("): \"stablehlo.return\"(");
    append_list(count, "%x", "", false);
    for (int list = 0; list < 3; list++) {
      append(list == 0 ? ") : (" : list == 1 ? ") -> ()}) : (" : ") -> (");
      append_list(count, F, "", false);
    }
    append(") %s}) {sym_name = \"f\"} : () -> ()", count ? RETURN("%r#999") : RETURN("%x"));
    sy_func *f = finish_main();
    CHECK(count ? sy_attr(f->results[0], SY_INDEX) == 999 : f->results[0] == f->params[0]);
    sy_module_destroy(f->module);
  }
}

static void flattens_tuples_and_tokens(void) {
#define INNER "tuple<!stablehlo.token, " F ">"
#define OUTER "tuple<" F ", tuple<>, " INNER ">"
  begin(
      "%k = \"stablehlo.after_all\"() : () -> !stablehlo.token\n"
      "%e = \"stablehlo.tuple\"() : () -> tuple<>\n"
      "%i = \"stablehlo.tuple\"(%k, %y) : (!stablehlo.token, " F ") -> " INNER
      "\n"
      "%o = \"stablehlo.tuple\"(%x, %e, %i) : (" F ", tuple<>, " INNER ") -> " OUTER
      "\n"
      "%r = \"stablehlo.get_tuple_element\"(%o) {index = 2 : i32} : (" OUTER ") -> " INNER
      "\n"
      "\"func.return\"(%r) : (" INNER ") -> ()");
  sy_func *f = finish_main();
  CHECK(f->nresults == 2 && sy_type_count(&f->results[0]->type) == 0 && f->results[1] == f->params[1]);
  sy_module_destroy(f->module);
}

static void names_what_it_refuses(void) {
  CHECK_ERROR(refusal("%r = \"stablehlo.custom_call\"(%x) {call_target_name = \"mine\"} : (" F ") -> " F RETURN("%r")),
              SY_UNIMPLEMENTED, "line 2: stablehlo.custom_call: the target 'mine' is not supported");
  CHECK_ERROR(refusal("%r = \"stablehlo.convert\"(%x) : (" F ") -> tensor<tf32>" RETURN("%x")), SY_UNIMPLEMENTED,
              "stablehlo.convert: this type is not supported: tf32");
  CHECK_ERROR(
      refusal("%r = \"stablehlo.convert\"(%x) : (" F ") -> tensor<i4> \"func.return\"(%r) : (tensor<i4>) -> ()"),
      SY_UNIMPLEMENTED, "main cannot take or return i4");
  CHECK_ERROR(refusal("%r = \"stablehlo.popcnt\"(%x) : (" F ") -> " F RETURN("%r")), SY_INVALID,
              "stablehlo.popcnt: the elements must be integers");
  CHECK_ERROR(refusal(BINARY("%r", "clamp", "%x", "%y") RETURN("%r")), SY_INVALID, "takes 3 operands");
  CHECK_ERROR(refusal("%r = \"stablehlo.case\"(%x) ({" YIELD("%x", F) "}) : (" F ") -> " F RETURN("%r")), SY_INVALID,
              "must be an i32");
  CHECK_ERROR(refusal(CONSTANT("%r", "1.0")), SY_INVALID, "must end with a return");
}

int main(void) {
  RUN(inlines_calls);
  RUN(bounds_calls);
  RUN(closes_regions);
  RUN(a_reduction_takes_only_constants_from_outside);
  RUN(loops_carry_any_number_of_values);
  RUN(flattens_tuples_and_tokens);
  RUN(names_what_it_refuses);
  return check_summary();
}
