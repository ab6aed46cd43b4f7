// Checks inputs and outputs against what a graph declares, and its ops against those that there are.
#include <inttypes.h>
#include <stdio.h>

#include "aten/program/lowering.h"
#include "engine/graph/graph.h"

// The size of an extent for a value of its dimension. It saturates, since a dimension may have no bound.
static int64_t size_at(const sy_extent *extent, int64_t value) {
  __int128 size = (__int128)extent->scale * value + extent->offset;
  return size < 0 ? 0 : value == INT64_MAX || size > INT64_MAX ? INT64_MAX : (int64_t)size;
}

void sy_extent_range(const sy_engine_info *info, const sy_extent *extent, int64_t *min, int64_t *max) {
  *min = sy_max64(extent->offset, 0);
  *max = extent->offset < 0 ? INT64_MAX : extent->offset;
  if (extent->dimension < 0) return;
  const sy_dimension *declared = &info->dimensions[extent->dimension];
  *min = size_at(extent, extent->scale < 0 ? declared->max : declared->min);
  *max = size_at(extent, extent->scale < 0 ? declared->min : declared->max);
}

typedef struct phrase {
  char text[200];
} phrase;

// Consumes the error, and gives it with more at the end.
static sy_error *extend(sy_error *error, const char *separator, const char *text) {
  sy_error *longer = sy_errorf(sy_error_code(error), "%s%s%.200s", sy_error_message(error), separator, text);
  sy_error_release(error);
  return longer;
}

static phrase show_range(int64_t min, int64_t max) {
  phrase shown;
  if (max == INT64_MAX) {
    (void)snprintf(shown.text, sizeof shown.text, "[%" PRId64 ", inf)", min);
  } else {
    (void)snprintf(shown.text, sizeof shown.text, "[%" PRId64 ", %" PRId64 "]", min, max);
  }
  return shown;
}

// Spells an extent, as in "batch" or "2*h + 1".
static phrase show_extent(const sy_engine_info *info, const sy_extent *extent) {
  char scale[32] = "", offset[32] = "";
  if (extent->scale != 1) (void)snprintf(scale, sizeof scale, "%" PRId64 "*", extent->scale);
  if (extent->offset)
    (void)snprintf(offset, sizeof offset, " %c %" PRId64, extent->offset < 0 ? '-' : '+', imaxabs(extent->offset));
  phrase shown;
  (void)snprintf(shown.text, sizeof shown.text, "%s%.100s%s", scale, info->dimensions[extent->dimension].name, offset);
  return shown;
}

static const sy_port *first_user(const sy_engine_info *info, int dimension) {
  for (const sy_port *port = info->inputs;; port++) {
    for (int d = 0; d < port->rank; d++) {
      if (port->sizes[d].dimension == dimension) return port;
    }
  }
}

static sy_error *bind_size(const sy_engine_info *info, const sy_extent *extent, int64_t size, int64_t *dimensions) {
  int64_t min = 0, max = 0;
  sy_extent_range(info, extent, &min, &max);
  if (extent->dimension < 0) {
    if (size == min) return NULL;
    return sy_errorf(SY_OUT_OF_RANGE, "it is fixed at %" PRId64 ", so its range is %s", min, show_range(min, max).text);
  }
  const sy_dimension *declared = &info->dimensions[extent->dimension];
  int64_t value = (size - extent->offset) / extent->scale, *bound = &dimensions[extent->dimension];
  if (size < min || size > max || value < declared->min || value > declared->max) {
    return sy_errorf(SY_OUT_OF_RANGE, "that is outside the range %s of %s", show_range(min, max).text,
                     show_extent(info, extent).text);
  }
  if ((size - extent->offset) % extent->scale) {
    return sy_errorf(SY_OUT_OF_RANGE, "it must be %s for a whole %s, in the range %s", show_extent(info, extent).text,
                     declared->name, show_range(min, max).text);
  }
  if (*bound >= 0 && *bound != value) {
    return sy_errorf(SY_OUT_OF_RANGE, "it is %s, of range %s, which input '%s' has made %" PRId64,
                     show_extent(info, extent).text, show_range(min, max).text,
                     first_user(info, extent->dimension)->name, size_at(extent, *bound));
  }
  *bound = value;
  return NULL;
}

static sy_error *bind_input(const sy_engine_info *info, const sy_port *port, const sy_type *type, int64_t *dimensions) {
  sy_ints sizes = {type->rank, type->dims};
  if (type->dtype != port->dtype) {
    return sy_errorf(SY_INVALID, "input '%s' has dtype %s, but the engine takes %s", port->name,
                     sy_engine_dtype_name(type->dtype), sy_engine_dtype_name(port->dtype));
  }
  if (type->rank != port->rank) {
    return sy_errorf(SY_INVALID, "input '%s' has %d dimensions, but the engine takes %d", port->name, type->rank,
                     port->rank);
  }
  if (!sy_sizes_allowed(sizes)) {
    return sy_errorf(SY_OUT_OF_RANGE, "input '%s' cannot have the shape %s", port->name, sy_show(sizes).text);
  }
  for (int d = 0; d < port->rank; d++) {
    sy_error *error = bind_size(info, &port->sizes[d], sizes.v[d], dimensions);
    if (error)
      return sy_error_context(error, "input '%s' has size %" PRId64 " in dimension %d", port->name, sizes.v[d], d);
  }
  return NULL;
}

sy_error *sy_graph_bind(const sy_graph *graph, const sy_type *inputs, int64_t *dimensions) {
  const sy_engine_info *info = &graph->info;
  for (int i = 0; i < info->ndimensions; i++) dimensions[i] = -1;
  for (int i = 0; i < info->ninputs; i++) SY_TRY(bind_input(info, &info->inputs[i], &inputs[i], dimensions));
  return NULL;
}

sy_error *sy_graph_add_dimensions_to_error(const sy_graph *graph, const int64_t *dimensions, sy_error *error) {
  enum { MOST_SHOWN = 16 };
  for (int i = 0; i < graph->info.ndimensions && i < MOST_SHOWN; i++) {
    const sy_dimension *declared = &graph->info.dimensions[i];
    phrase shown;
    (void)snprintf(shown.text, sizeof shown.text, "%.40s = %" PRId64 " (input '%.60s', range %.50s)", declared->name,
                   dimensions[i], first_user(&graph->info, i)->name, show_range(declared->min, declared->max).text);
    error = extend(error, i ? ", " : "; here ", shown.text);
  }
  return error;
}

sy_error *sy_graph_check_output(const sy_graph *graph, int index, const sy_type *type) {
  const sy_port *port = &graph->info.outputs[index];
  bool fits = type->dtype == port->dtype && type->rank == port->rank;
  for (int d = 0; fits && d < port->rank; d++) {
    const sy_extent *extent = &port->sizes[d];
    fits = extent->dimension >= 0 || extent->offset < 0 || extent->offset == type->dims[d];
  }
  if (fits) return NULL;
  return sy_errorf(SY_INVALID, "output '%s' comes out as %s %s, which is not as it was declared", port->name,
                   sy_engine_dtype_name(type->dtype), sy_show((sy_ints){type->rank, type->dims}).text);
}

sy_error *sy_find_port(const char *kind, const sy_port *ports, int count, const char *name, int *out) {
  for (*out = 0; *out < count; ++*out) {
    if (strcmp(ports[*out].name, name) == 0) return NULL;
  }
  sy_error *error = sy_errorf(SY_INVALID, "the engine has no %s '%s'; it has%s", kind, name, count ? "" : " none");
  for (int i = 0; i < count; i++) error = extend(error, i ? ", " : " ", ports[i].name);
  return error;
}

sy_error *sy_graph_check_ops(const sy_graph *graph) {
  sy_error *error = NULL;
  for (int i = 0; i < graph->nops; i++) {
    if (graph->ops[i].form.op) continue;
    const char *separator = error ? ", " : ": ";
    if (!error) error = sy_errorf(SY_UNIMPLEMENTED, "it has ops that this release cannot run");
    error = extend(error, separator, graph->ops[i].name);
  }
  return error;
}
