// Programs of several devices: collectives in each of their scopes, and manual computations.
#include <stdlib.h>

#include "check.h"
#include "host/exec/scheduler.h"
#include "ir/core/collective.h"
#include "ir/core/manual.h"
#include "trial.h"

enum { DEVICES = 4, MOST_ELEMENTS = 8 };

static trial t;

static void open_on(int replicas, int cores) {
  trial_open(&t);
  sy_module_place(t.module, replicas, cores, (int64_t[]){0, 1, 2, 3});
}

static sy_node *id(sy_func *func, sy_op op) { return sy_convert(sy_intern(func, &(sy_node){.op = op}), SY_I32); }

// `rows` starts with the number of columns.
static sy_node *collective(sy_op op, sy_node *x, sy_ints rows, int channel, bool global) {
  sy_node key = {.op = op,
                 .nargs = 1,
                 .args = &x,
                 .body = sy_combiner(t.module, SY_OP_ADD, SY_I32),
                 .attrs = {[SY_REPLICAS] = rows, [SY_CHANNEL] = SY_INTS(channel), [SY_GLOBAL_IDS] = SY_INTS(global)}};
  return sy_intern(x->func, &key);
}

// Runs a program that takes nothing and gives one i32 array on each device, and compares those arrays, end to end.
static void check_gives(sy_node *result, int devices, sy_ints expected) {
  trial_output(&t, result, NULL);
  sy_plan *plan;
  if (!CHECK_OK(trial_plan(&t, test_machine(false), &plan))) abort();
  const sy_placement *placement = sy_module_placement(t.module);
  CHECK_OK(sy_collectives_check(t.func, placement->replicas, placement->cores));
  int32_t got[MOST_ELEMENTS] = {0};
  char *slots[DEVICES][3] = {0};
  for (int d = 0; d < devices; d++) {
    slots[d][0] = (char *)&got[d * expected.n / devices];
    slots[d][1] = aligned_alloc(SY_SCRATCH_ALIGNMENT, (size_t)sy_round_up(plan->slab_bytes + 1, SY_SCRATCH_ALIGNMENT));
  }
  void *room = malloc(sy_scheduler_bytes(devices));
  CHECK(sy_scheduler_run(plan, test_machine(false), devices, (char **)slots, room));
  for (int i = 0; i < expected.n; i++) CHECK(got[i] == expected.v[i]);
  for (int d = 0; d < devices; d++) free(slots[d][1]);
  free(room);
  sy_plan_destroy(plan);
  trial_close(&t);
}

// Two replicas of two cores hold 1, 2, 11 and 12.
static void check_collective(sy_op op, sy_ints rows, int channel, bool global, sy_ints expected) {
  open_on(2, 2);
  sy_node *replica = id(t.func, SY_OP_REPLICA_ID), *core = id(t.func, SY_OP_PARTITION_ID);
  sy_node *x = sy_add(sy_mul(replica, sy_like(core, 10)), sy_add(core, sy_like(core, 1)));
  check_gives(collective(op, x, rows, channel, global), DEVICES, expected);
}

static void a_channel_says_what_the_groups_name(void) {
  check_collective(SY_OP_ALL_REDUCE, SY_INTS(2, 0, 1), 0, false, SY_INTS(12, 14, 12, 14));
  check_collective(SY_OP_ALL_REDUCE, SY_INTS(1, 0, 1), 1, false, SY_INTS(3, 3, 23, 23));
  check_collective(SY_OP_ALL_REDUCE, SY_INTS(2, 0, 3, 2, 1), 1, true, SY_INTS(13, 13, 13, 13));
  check_collective(SY_OP_ALL_REDUCE, SY_INTS(3, 0, 3, 2, 1, -1, -1), 1, true, SY_INTS(24, 2, 24, 24));
  check_collective(SY_OP_COLLECTIVE_PERMUTE, SY_INTS(2, 0, 1), 1, false, SY_INTS(0, 1, 0, 11));
  check_collective(SY_OP_COLLECTIVE_BROADCAST, SY_INTS(2, 1, 0), 0, false, SY_INTS(11, 12, 11, 12));
  check_collective(SY_OP_COLLECTIVE_BROADCAST, SY_INTS(1, 1), 1, false, SY_INTS(0, 2, 0, 12));
}

// Each core adds ten times its number to its part of a 2 x 4 array, whose columns go to cores 0 and 1 and rows to 0
// and 2.
static void a_manual_computation_gives_each_core_its_part(void) {
  open_on(1, DEVICES);
  sy_sharding shardings[2] = {0};
  CHECK(sy_sharding_cut(shardings, 2, (sy_cut){1, 2, 1}) && sy_sharding_cut(shardings, 2, (sy_cut){0, 2, 2}));
  CHECK(!sy_sharding_cut(shardings, 2, (sy_cut){0, 4, 1}));
  shardings[1] = shardings[0];
  sy_func *body = sy_func_create(t.module);
  sy_node *part = sy_parameter(body, &(sy_type){SY_I32, 2, {1, 2}}), *core = id(body, SY_OP_PARTITION_ID);
  sy_func_return(body, 1, (sy_node *[]){sy_add(part, sy_mul(core, sy_like(core, 10)))});
  sy_node *whole = sy_reshape(sy_iota(t.func, SY_I32, SY_INTS(8), 0), SY_INTS(2, 4));
  check_gives(sy_manual(t.func, 1, &whole, shardings, body), 1, SY_INTS(0, 1, 12, 13, 24, 25, 36, 37));
}

int main(void) {
  RUN(a_channel_says_what_the_groups_name);
  RUN(a_manual_computation_gives_each_core_its_part);
  return check_summary();
}
