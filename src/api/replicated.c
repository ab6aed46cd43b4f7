// A StableHLO program on several chips, from and to arrays in the caller's memory.
#include <inttypes.h>
#include <stdlib.h>

#include "api/client.h"
#include "ir/core/placement.h"
#include "ir/read/read.h"
#include "runtime/client/wait.h"
#include "runtime/replicas/launch.h"
#include "runtime/replicas/metadata.h"

struct systolic_replicated {
  sy_device *device;
  sy_module *module; // for the types of its values
  sy_program *program;
};

static sy_error *compile(sy_client *client, const systolic_replication *given, systolic_replicated *r) {
  sy_replication replication = {given->num_replicas,
                                given->num_cores_per_replica,
                                given->topology,
                                given->topology_bytes,
                                given->device_assignment,
                                given->device_assignment_length,
                                given->use_tpu,
                                given->use_spmd_for_xla_partitioning,
                                given->step_marker_location ? given->step_marker_location : "",
                                given->computation_shape_length,
                                given->host_compute_core_length,
                                given->padding_map_length,
                                given->tpu_compile_options_proto_bytes};
  int64_t *ids = sy_arena_zalloc(sy_module_arena(r->module), (size_t)sy_client_device_count(client) * sizeof *ids);
  SY_TRY(ids ? sy_replication_devices(client, &replication, ids) : sy_out_of_memory());
  const sy_placement *placement =
      sy_module_place(r->module, (int)given->num_replicas, (int)given->num_cores_per_replica, ids);
  const sy_func *func = sy_module_main(r->module);
  if (placement->cores > 1 && ((func->nparams && !placement->params) || (func->nresults && !placement->results))) {
    return sy_errorf(SY_INVALID, "with several cores, the parameters and results need mhlo.sharding attributes");
  }
  for (int i = 0; i < func->nparams; i++) func->aliases[i] = -1; // the inputs stay the caller's
  return sy_program_create(r->device, r->module, "replicate", &r->program);
}

systolic_error *systolic_replicate(systolic_client *client, const char *text, size_t length,
                                   const systolic_replication *replication, systolic_replicated **out) {
  if (replication->struct_size != sizeof *replication) {
    return (systolic_error *)sy_errorf(SY_INVALID, "the attributes must start from SYSTOLIC_REPLICATION_DEFAULTS");
  }
  systolic_replicated *r = calloc(1, sizeof *r);
  if (!r) return (systolic_error *)sy_out_of_memory();
  r->device = sy_client_device(client->runtime, 0);
  sy_error *error = sy_read_text(text, length, &r->module);
  if (!error) error = compile(client->runtime, replication, r);
  if (error) systolic_replicated_release(r);
  if (!error) *out = r;
  return (systolic_error *)error;
}

void systolic_replicated_release(systolic_replicated *replicated) {
  if (!replicated) return;
  sy_program_release(replicated->program);
  sy_module_destroy(replicated->module);
  free(replicated);
}

static sy_error *check_arrays(const char *role, const systolic_array *arrays, size_t count, int replicas, int nvalues,
                              sy_node *const *values) {
  if (count != (size_t)replicas * (size_t)nvalues) {
    return sy_errorf(SY_INVALID, "expected %d %ss for each of %d replicas, not %zu in all", nvalues, role, replicas,
                     count);
  }
  for (size_t i = 0; i < count; i++) {
    int64_t bytes = sy_type_bytes(&values[i % (size_t)nvalues]->type);
    if (arrays[i].bytes == (size_t)bytes) continue;
    return sy_errorf(SY_INVALID, "%s %zu must have %" PRId64 " bytes, not %zu", role, i, bytes, arrays[i].bytes);
  }
  return NULL;
}

static sy_error *run(const systolic_replicated *r, const systolic_array *inputs, size_t ninputs,
                     const systolic_array *outputs, size_t noutputs, sy_buffer **buffers) {
  const sy_func *func = sy_module_main(r->module);
  for (size_t i = 0; i < ninputs; i++) {
    SY_TRY(sy_buffer_upload(r->device, &func->params[i % (size_t)func->nparams]->type, inputs[i].data, &buffers[i]));
  }
  SY_TRY(sy_program_launch_replicas(r->program, buffers, buffers + ninputs));
  for (size_t i = 0; i < noutputs; i++) {
    sy_transfer *transfer = NULL;
    SY_TRY(sy_buffer_download(buffers[ninputs + i], outputs[i].data, &transfer));
    SY_TRY(sy_transfer_finish(transfer));
  }
  return sy_device_synchronize(r->device);
}

systolic_error *systolic_replicated_run(systolic_replicated *replicated, const systolic_array *inputs, size_t ninputs,
                                        const systolic_array *outputs, size_t noutputs) {
  const sy_func *func = sy_module_main(replicated->module);
  int replicas = sy_module_placement(replicated->module)->replicas;
  sy_error *error = check_arrays("input", inputs, ninputs, replicas, func->nparams, func->params);
  if (!error) error = check_arrays("output", outputs, noutputs, replicas, func->nresults, func->results);
  if (error) return (systolic_error *)error;
  sy_buffer **buffers = (sy_buffer **)calloc(ninputs + noutputs + 1, sizeof(sy_buffer *));
  if (!buffers) return (systolic_error *)sy_out_of_memory();
  error = run(replicated, inputs, ninputs, outputs, noutputs, buffers);
  for (size_t i = 0; i < ninputs + noutputs; i++) sy_buffer_release(buffers[i]);
  free((void *)buffers);
  return (systolic_error *)error;
}
