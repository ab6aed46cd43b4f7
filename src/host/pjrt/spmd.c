// Checking the devices of a program that has several.
#include "host/pjrt/spmd.h"

#include <inttypes.h>

#include "base/wire.h"
#include "ir/core/collective.h"
#include "ir/sharding/propagate.h"

static bool may_choose_shardings(const char *options, size_t bytes) {
  enum { BUILD_OPTIONS = 3, PROPAGATES_TO_OUTPUT = 12 }; // one flag for each result, or for all
  bool sound, any = false;
  sy_wire build = sy_wire_last(sy_wire_open(options, bytes, &sound), BUILD_OPTIONS).bytes;
  for (sy_wire_field flags; sy_wire_next(&build, PROPAGATES_TO_OUTPUT, &flags);) {
    any |= flags.number != 0 && flags.is_number;
    for (const unsigned char *flag = flags.bytes.at; flag < flags.bytes.end; flag++) any |= *flag;
  }
  return any;
}

sy_error *sy_spmd_prepare(sy_module *module, const char *options, size_t options_bytes) {
  SY_TRY(sy_module_check(module));
  const sy_placement *placement = sy_module_placement(module);
  SY_TRY(sy_collectives_check(sy_module_main(module), placement->replicas, placement->cores));
  return placement->cores > 1 && may_choose_shardings(options, options_bytes) ? sy_propagate_shardings(module) : NULL;
}

const sy_sharding *sy_spmd_sharding(const sy_spmd *spmd, const sy_plan *plan, int value) {
  if (value < plan->nparams) return sy_sharding_at(spmd->placement.params, value);
  return sy_sharding_at(spmd->placement.results, value - plan->nparams);
}

sy_type sy_spmd_part(const sy_spmd *spmd, const sy_plan *plan, int value) {
  const sy_type *whole = value < plan->nparams ? &plan->params[value] : &plan->results[value - plan->nparams];
  return spmd ? sy_sharding_part(sy_spmd_sharding(spmd, plan, value), whole, spmd->sharers, 0, NULL) : *whole;
}

static sy_error *find_chips(PJRT_Client *client, sy_spmd *spmd) {
  const sy_placement *placement = &spmd->placement;
  for (; spmd->ndevices < placement->replicas * placement->cores; spmd->ndevices++) {
    SY_TRY(sy_host_device_by_id(client, placement->devices[spmd->ndevices], &spmd->devices[spmd->ndevices]));
  }
  return NULL;
}

static sy_error *find_own_replica(sy_spmd *spmd) {
  const sy_placement *placement = &spmd->placement;
  const sy_link *link = spmd->link;
  for (int replica = 0; replica < placement->replicas && placement->cores == 1; replica++) {
    int64_t rank = placement->devices[replica] - link->first_id;
    if (rank < 0 || rank >= link->transport.size) return sy_errorf(SY_INVALID, "the devices are not of one link");
    if (rank != link->transport.rank) continue;
    spmd->first_replica = replica;
    spmd->devices[spmd->ndevices++] = link->device;
  }
  return spmd->ndevices ? NULL : sy_errorf(SY_INVALID, "a linked program must have one device of this process");
}

static sy_error *keep_shardings(sy_plan *plan, int cores, int count, const sy_type *types, sy_sharding **list) {
  for (int i = 0; *list && i < count; i++) {
    SY_TRY(sy_error_context(sy_sharding_check(&(*list)[i], &types[i], cores), "value %d", i));
  }
  if (!*list) return NULL;
  *list = sy_arena_copy(&plan->arena, *list, (size_t)count * sizeof **list);
  if (!*list) return sy_out_of_memory();
  for (sy_sharding *kept = *list; kept < *list + count; kept++) {
    if (!kept->nseats) continue;
    kept->seats = sy_arena_copy(&plan->arena, kept->seats, (size_t)kept->nseats * sizeof *kept->seats);
    if (!kept->seats) return sy_out_of_memory();
  }
  return NULL;
}

sy_error *sy_spmd_create(PJRT_Client *client, const sy_module *module, sy_plan *plan, sy_spmd **out) {
  const sy_placement *given = sy_module_placement(module);
  size_t count = (size_t)given->replicas * (size_t)given->cores;
  SY_TRY(sy_stream_enter(&client->stream));
  sy_link *link = sy_link_of(client, given->devices[0]);
  sy_stream_leave(&client->stream);
  if (count == 1 && !link) return NULL;
  for (size_t i = 0; i < count; i++) {
    for (size_t j = 0; j < i; j++) {
      if (given->devices[i] != given->devices[j]) continue;
      return sy_errorf(SY_INVALID, "device %" PRId64 " is assigned twice", given->devices[i]);
    }
  }
  sy_spmd *spmd = sy_arena_zalloc(&plan->arena, sizeof *spmd);
  if (!spmd) return sy_out_of_memory();
  *spmd = (sy_spmd){.placement = *given, .link = link, .sharers = plan->per_core ? 1 : given->cores};
  sy_placement *placement = &spmd->placement;
  placement->devices = sy_arena_copy(&plan->arena, given->devices, count * sizeof *given->devices);
  spmd->devices = (PJRT_Device **)sy_arena_zalloc(&plan->arena, count * sizeof(PJRT_Device *));
  if (!placement->devices || !spmd->devices) return sy_out_of_memory();
  SY_TRY(keep_shardings(plan, spmd->sharers, plan->nparams, plan->params, &placement->params));
  SY_TRY(keep_shardings(plan, spmd->sharers, plan->nresults, plan->results, &placement->results));
  *out = spmd;
  return link ? find_own_replica(spmd) : find_chips(client, spmd);
}
