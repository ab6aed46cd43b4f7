// Prints functions, regions and ops. writer.c spells their types and attributes.
#include <stdlib.h>

#include "ir/core/attrs.h"
#include "ir/core/module.h"
#include "ir/print/placement_text.h"
#include "ir/print/print.h"

typedef struct printer {
  sy_writer out;  // the module so far: a function follows those that it uses
  sy_map callees; // from the text of a decomposition to its number
  sy_arena arena;
} printer;

// A function or a region that is being printed.
typedef struct scope {
  printer *printer;
  sy_writer *w;
  int depth;
  int *numbers; // of the values, by node id
  // A branch has no parameters in the text: it uses the operands of its CASE, which lies in `outer`.
  const struct scope *outer;
  const sy_node *choice;
} scope;

static void write_indent(const scope *s, int more) {
  for (int i = 0; i < s->depth + more; i++) sy_write(s->w, "  ");
}

// Each depth has its own letter, because a region may not reuse a name from around it.
static void write_name(const scope *s, const sy_node *node) {
  for (; s->choice && node->op == SY_OP_PARAMETER; s = s->outer) node = s->choice->args[1 + sy_attr(node, SY_INDEX)];
  bool is_result = node->op == SY_OP_RESULT;
  sy_write_bytes(s->w, (char[]){'%', (char)('a' + s->depth)}, 2);
  sy_write_int(s->w, s->numbers[is_result ? node->args[0]->id : node->id]);
  if (!is_result) return;
  sy_write(s->w, "#");
  sy_write_int(s->w, sy_attr(node, SY_INDEX));
}

static void write_operands(const scope *s, int count, sy_node *const *nodes) {
  sy_write(s->w, "\"(");
  for (int i = 0; i < count; i++) {
    sy_write_comma(s->w, i);
    write_name(s, nodes[i]);
  }
  sy_write(s->w, ")");
}

static void write_types(sy_writer *w, int count, sy_node *const *nodes) {
  for (int i = 0; i < count; i++) {
    sy_write_comma(w, i);
    sy_write_type(w, &nodes[i]->type);
  }
}

static void write_signature(sy_writer *w, int nargs, sy_node *const *args, int nresults, sy_node *const *results) {
  sy_write(w, "(");
  write_types(w, nargs, args);
  sy_write(w, nresults == 1 ? ") -> " : ") -> (");
  write_types(w, nresults, results);
  if (nresults != 1) sy_write(w, ")");
}

static void write_region(scope s, const sy_func *func);
static int print_callee(printer *p, const sy_func *func);

static void write_regions(const scope *s, const sy_node *node, int count, const sy_func *const *regions) {
  scope inner = {s->printer, s->w, s->depth + 1, .outer = s, .choice = node->op == SY_OP_CASE ? node : NULL};
  for (int i = 0; i < count; i++) {
    sy_write(s->w, i ? ", " : " (");
    write_region(inner, regions[i]);
  }
  if (count) sy_write(s->w, ")");
}

static void write_op(const scope *s, const sy_node *node) {
  write_indent(s, 1);
  write_name(s, node);
  if (node->nresults > 1) {
    sy_write(s->w, ":");
    sy_write_int(s->w, node->nresults);
  }
  sy_write(s->w, " = \"stablehlo.");
  sy_write(s->w, sy_ops[node->op].name);
  int nargs = node->op == SY_OP_CASE ? 1 : node->nargs;
  write_operands(s, nargs, node->args);
  if (sy_op_has_region(node->op)) write_regions(s, node, 1, &node->body);
  write_regions(s, node, node->nregions, node->regions);
  sy_write_attrs(s->w, node, node->op == SY_OP_COMPOSITE ? print_callee(s->printer, node->body) : 0);
  sy_write(s->w, " : ");
  write_signature(s->w, nargs, node->args, node->nresults, node->results);
  sy_write(s->w, "\n");
}

static void write_parameters(const scope *s, const sy_func *func) {
  if (!func->nparams || s->choice) return;
  write_indent(s, 0);
  sy_write(s->w, "^bb0(");
  for (int i = 0; i < func->nparams; i++) {
    s->numbers[func->params[i]->id] = i;
    sy_write_comma(s->w, i);
    write_name(s, func->params[i]);
    sy_write(s->w, ": ");
    sy_write_type(s->w, &func->params[i]->type);
  }
  sy_write(s->w, "):\n");
}

static void write_region(scope s, const sy_func *func) {
  sy_writer *w = s.w;
  s.numbers = sy_arena_zalloc(&s.printer->arena, (size_t)func->nnodes * sizeof(int));
  bool *live = sy_arena_zalloc(&s.printer->arena, (size_t)func->nnodes);
  if (!s.numbers || !live) {
    w->failed = true;
    return;
  }
  sy_func_mark_live(func, live);
  sy_write(w, "{\n");
  write_parameters(&s, func);
  for (int id = 0, next = func->nparams; id < func->nnodes; id++) {
    if (!live[id] || !sy_ops[func->nodes[id]->op].name) continue;
    s.numbers[id] = next++;
    write_op(&s, func->nodes[id]);
  }
  write_indent(&s, 1);
  sy_write(w, s.depth ? "\"stablehlo.return" : "\"func.return");
  write_operands(&s, func->nresults, func->results);
  sy_write(w, " : ");
  write_signature(w, func->nresults, func->results, 0, NULL);
  sy_write(w, "\n");
  write_indent(&s, 0);
  sy_write(w, "}");
}

// Prints a function up to its last attributes, which give its name. Equal functions can then be found by their text.
static sy_writer unnamed_function(printer *p, const sy_func *func) {
  sy_writer w = {0};
  sy_write(&w, "\"func.func\"() (");
  write_region((scope){.printer = p, .w = &w}, func);
  sy_write(&w, ") {function_type = ");
  write_signature(&w, func->nparams, func->params, func->nresults, func->results);
  p->out.failed |= w.failed;
  return w;
}

static int print_callee(printer *p, const sy_func *func) {
  sy_writer w = unnamed_function(p, func);
  int *number = sy_map_find(&p->callees, w.text, w.length);
  if (!number) {
    int next = (int)p->callees.count;
    number = sy_arena_copy(&p->arena, &next, sizeof next);
    sy_error *error = number ? sy_map_put(&p->callees, w.text, w.length, number) : sy_out_of_memory();
    p->out.failed |= error != NULL;
    sy_error_release(error);
    sy_write_bytes(&p->out, w.text, w.length);
    sy_write(&p->out, ", sym_name = \"" SY_CALLEE_PREFIX);
    sy_write_int(&p->out, next);
    sy_write(&p->out, "\", sym_visibility = \"private\"} : () -> ()\n");
  }
  free(w.text);
  return number ? *number : 0;
}

// Writes the shardings and donations of main's parameters or results. Either list may be NULL.
static void write_value_attrs(sy_writer *w, const char *opening, int count, const int *aliases,
                              const sy_sharding *shardings, int cores) {
  bool any = shardings && count;
  for (int i = 0; aliases && i < count; i++) any |= aliases[i] >= 0;
  if (!any) return;
  for (int i = 0; i < count; i++) {
    sy_write(w, i ? "}, {" : opening);
    if (shardings) {
      sy_write(w, "mhlo.sharding = \"");
      sy_write_sharding(w, &shardings[i], cores);
      sy_write(w, "\"");
    }
    if (!aliases || aliases[i] < 0) continue;
    sy_write_comma(w, shardings != NULL);
    sy_write(w, "tf.aliasing_output = ");
    sy_write_int(w, aliases[i]);
    sy_write(w, " : i32");
  }
  sy_write(w, "}]");
}

sy_error *sy_print(const sy_module *module, char **out, size_t *length) {
  SY_TRY(sy_module_check(module));
  if (!module->main.returned) return sy_errorf(SY_INVALID, "the main function has not returned");
  printer p = {0};
  sy_write(&p.out, "\"builtin.module\"() ({\n");
  sy_writer entry = unnamed_function(&p, &module->main.func);
  sy_write_bytes(&p.out, entry.text, entry.length);
  const sy_func *func = &module->main.func;
  const sy_placement *placement = &module->placement;
  write_value_attrs(&p.out, ", arg_attrs = [{", func->nparams, func->aliases, placement->params, placement->cores);
  write_value_attrs(&p.out, ", res_attrs = [{", func->nresults, NULL, placement->results, placement->cores);
  sy_write(&p.out, ", sym_name = \"main\"} : () -> ()\n})");
  sy_write_placement(&p.out, placement);
  static const char end[] = " : () -> ()\n";
  sy_write_bytes(&p.out, end, sizeof end);
  free(entry.text);
  sy_map_clear(&p.callees, NULL);
  sy_arena_destroy(&p.arena);
  if (p.out.failed) {
    free(p.out.text);
    return sy_out_of_memory();
  }
  *out = p.out.text;
  *length = p.out.length - 1;
  return NULL;
}
