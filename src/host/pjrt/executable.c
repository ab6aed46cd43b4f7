// Compiling, and what an executable says about itself.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/map.h"
#include "host/pjrt/rehearsal.h"
#include "ir/read/read.h"

void sy_host_executable_release(PJRT_Executable *executable) {
  if (!executable || atomic_fetch_sub(&executable->references, 1) > 1) return;
  sy_plan_destroy(executable->plan);
  free(executable);
}

static sy_error *describe_signature(PJRT_Executable *e) {
  sy_plan *plan = e->plan;
  size_t count = (size_t)plan->nresults, ndims = 0;
  for (int i = 0; i < plan->nresults; i++) ndims += (size_t)plan->results[i].rank;
  e->bytes = sy_arena_zalloc(&plan->arena, ((size_t)plan->nparams + count) * sizeof *e->bytes);
  e->types = sy_arena_zalloc(&plan->arena, count * sizeof *e->types);
  e->dims = sy_arena_zalloc(&plan->arena, ndims * sizeof *e->dims);
  e->ranks = sy_arena_zalloc(&plan->arena, count * sizeof *e->ranks);
  e->kinds = (const char **)sy_arena_zalloc(&plan->arena, count * sizeof *e->kinds);
  e->kind_sizes = sy_arena_zalloc(&plan->arena, count * sizeof *e->kind_sizes);
  if (!e->bytes || !e->types || !e->dims || !e->ranks || !e->kinds || !e->kind_sizes) return sy_out_of_memory();
  for (int i = 0; i < plan->nparams; i++) {
    sy_type part = sy_spmd_part(e->spmd, plan, i);
    e->bytes[i] = sy_type_bytes(&part);
    e->donates |= plan->donations[i] >= 0;
  }
  int64_t *dims = e->dims;
  for (int i = 0; i < plan->nresults; i++) {
    const sy_type part = sy_spmd_part(e->spmd, plan, plan->nparams + i), *type = &part;
    e->bytes[plan->nparams + i] = sy_type_bytes(type);
    e->types[i] = sy_dtype_to_pjrt(type->dtype);
    e->ranks[i] = (size_t)type->rank;
    for (int d = 0; d < type->rank; d++) *dims++ = type->dims[d];
    sy_answer_text(SY_MEMORY_KIND, &e->kinds[i], &e->kind_sizes[i]);
  }
  return NULL;
}

static sy_error *keep_source(sy_arena *arena, const PJRT_Client_Compile_Args *args, bool with_code,
                             sy_serialized_program **out) {
  size_t options_bytes = args->compile_options_size, code_bytes = with_code ? args->program->code_size : 0;
  sy_serialized_program *source = sy_arena_zalloc(arena, sizeof *source + options_bytes + code_bytes);
  if (!source) return sy_out_of_memory();
  *source = (sy_serialized_program){.magic = SY_SERIALIZED_MAGIC};
  source->options_bytes = options_bytes;
  source->code_bytes = code_bytes;
  if (options_bytes) memcpy(source->bytes, args->compile_options, options_bytes);
  if (code_bytes) memcpy(source->bytes + options_bytes, args->program->code, code_bytes);
  *out = source;
  return NULL;
}

static sy_error *compile_program(const PJRT_Client_Compile_Args *args, const sy_assignment *assignment,
                                 PJRT_Executable *e) {
  PJRT_Client *client = args->client;
  const PJRT_Program *program = args->program;
  if (program->format_size != strlen("mlir") || memcmp(program->format, "mlir", program->format_size) != 0) {
    return sy_errorf(SY_UNIMPLEMENTED, "the host plugin compiles the format \"mlir\", not \"%.*s\"",
                     (int)program->format_size, program->format);
  }
  sy_module *module;
  SY_TRY(sy_read_program(program->code, program->code_size, &module));
  sy_module_place(module, assignment->replicas, assignment->cores, assignment->devices);
  sy_error *error = sy_spmd_prepare(module, args->compile_options, args->compile_options_size);
  double flops = 0;
  if (!error) error = sy_count_flops(sy_module_main(module), &flops);
  if (!error) error = sy_rehearse_plan(client, module, &e->plan);
  if (!error) error = sy_spmd_create(client, module, e->plan, &e->spmd);
  sy_module_destroy(module);
  SY_TRY(error);
  if (e->plan->calls_back && !client->callback)
    return sy_errorf(SY_FAILED_PRECONDITION, "the program calls back, and the client was created with no \"callback\"");
  uint64_t hash =
      sy_hash(program->code, program->code_size, sy_hash(args->compile_options, args->compile_options_size, 0));
  (void)snprintf(e->fingerprint, sizeof e->fingerprint, "%016" PRIx64, hash);
  SY_TRY(describe_signature(e));
  sy_describe_costs(e, flops);
  // Text is several times the size of its plan, and the client that sends it has no use for serialized executables.
  return keep_source(&e->plan->arena, args, sy_is_bytecode(program->code, program->code_size), &e->source);
}

sy_error *sy_host_compile(PJRT_Client_Compile_Args *args) {
  sy_assignment assignment;
  SY_TRY(sy_options_read(args->compile_options, args->compile_options_size, &assignment));
  PJRT_Executable *executable = calloc(1, sizeof *executable);
  if (!executable) return sy_out_of_memory();
  executable->references = 1;
  PJRT_LoadedExecutable *loaded = malloc(sizeof *loaded);
  sy_error *error = loaded ? compile_program(args, &assignment, executable) : sy_out_of_memory();
  PJRT_Device *device = !error && executable->spmd ? executable->spmd->devices[0] : NULL;
  if (!error && !device) error = sy_host_device_by_id(args->client, assignment.devices[0], &device);
  if (error) {
    sy_host_executable_release(executable);
    free(loaded);
    return error;
  }
  *loaded = (PJRT_LoadedExecutable){executable, device, false};
  args->executable = loaded;
  return NULL;
}

sy_error *sy_host_executable_destroy(PJRT_Executable_Destroy_Args *args) {
  sy_host_executable_release(args->executable);
  return NULL;
}

sy_error *sy_host_executable_name(PJRT_Executable_Name_Args *args) {
  return sy_answer_text("main", &args->executable_name, &args->executable_name_size);
}

sy_error *sy_host_executable_replicas(PJRT_Executable_NumReplicas_Args *args) {
  args->num_replicas = args->executable->spmd ? (size_t)args->executable->spmd->placement.replicas : 1;
  return NULL;
}

sy_error *sy_host_executable_partitions(PJRT_Executable_NumPartitions_Args *args) {
  args->num_partitions = args->executable->spmd ? (size_t)args->executable->spmd->placement.cores : 1;
  return NULL;
}

sy_error *sy_host_executable_outputs(PJRT_Executable_NumOutputs_Args *args) {
  args->num_outputs = (size_t)args->executable->plan->nresults;
  return NULL;
}

sy_error *sy_host_executable_code_size(PJRT_Executable_SizeOfGeneratedCodeInBytes_Args *args) {
  args->size_in_bytes = args->executable->plan->own_bytes;
  return NULL;
}

sy_error *sy_host_executable_output_types(PJRT_Executable_OutputElementTypes_Args *args) {
  args->output_types = args->executable->types;
  args->num_output_types = (size_t)args->executable->plan->nresults;
  return NULL;
}

sy_error *sy_host_executable_output_dimensions(PJRT_Executable_OutputDimensions_Args *args) {
  args->num_outputs = (size_t)args->executable->plan->nresults;
  args->dims = args->executable->dims;
  args->dim_sizes = args->executable->ranks;
  return NULL;
}

sy_error *sy_host_executable_output_memories(PJRT_Executable_OutputMemoryKinds_Args *args) {
  args->num_outputs = (size_t)args->executable->plan->nresults;
  args->memory_kinds = args->executable->kinds;
  args->memory_kind_sizes = args->executable->kind_sizes;
  return NULL;
}

sy_error *sy_host_executable_fingerprint(PJRT_Executable_Fingerprint_Args *args) {
  return sy_answer_text(args->executable->fingerprint, &args->executable_fingerprint,
                        &args->executable_fingerprint_size);
}

sy_error *sy_host_executable_memory_stats(PJRT_Executable_GetCompiledMemoryStats_Args *args) {
  PJRT_Executable *e = args->executable;
  const sy_plan *plan = e->plan;
  *args = (PJRT_Executable_GetCompiledMemoryStats_Args){args->struct_size, args->extension_start, e,
                                                        .generated_code_size_in_bytes = plan->own_bytes,
                                                        .temp_size_in_bytes = plan->slab_bytes};
  for (int i = 0; i < plan->nparams; i++) args->argument_size_in_bytes += e->bytes[i];
  for (int i = 0; i < plan->nresults; i++) {
    args->output_size_in_bytes += e->bytes[plan->nparams + i];
    if (plan->reuses[i] >= 0) args->alias_size_in_bytes += e->bytes[plan->nparams + i];
  }
  args->peak_memory_in_bytes =
      args->argument_size_in_bytes + args->output_size_in_bytes - args->alias_size_in_bytes + plan->slab_bytes;
  return NULL;
}

sy_error *sy_host_loaded_destroy(PJRT_LoadedExecutable_Destroy_Args *args) {
  if (args->executable) sy_host_executable_release(args->executable->executable);
  free(args->executable);
  return NULL;
}

sy_error *sy_host_loaded_executable(PJRT_LoadedExecutable_GetExecutable_Args *args) {
  args->executable = args->loaded_executable->executable;
  atomic_fetch_add(&args->executable->references, 1);
  return NULL;
}

sy_error *sy_host_loaded_devices(PJRT_LoadedExecutable_AddressableDevices_Args *args) {
  const sy_spmd *spmd = args->executable->executable->spmd;
  args->addressable_devices = spmd ? spmd->devices : &args->executable->device;
  args->num_addressable_devices = spmd ? (size_t)spmd->ndevices : 1;
  return NULL;
}

sy_error *sy_host_loaded_delete(PJRT_LoadedExecutable_Delete_Args *args) {
  atomic_store(&args->executable->deleted, true);
  return NULL;
}

sy_error *sy_host_loaded_is_deleted(PJRT_LoadedExecutable_IsDeleted_Args *args) {
  args->is_deleted = atomic_load(&args->executable->deleted);
  return NULL;
}
