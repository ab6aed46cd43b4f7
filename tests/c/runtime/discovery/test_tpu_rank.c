// The variables that libtpu would find in one of several ranks, on made-up hosts.
#include <stdlib.h>
#include <unistd.h>

#include "machine.h"
#include "runtime/discovery/rendezvous.h"
#include "runtime/discovery/tpu_rank.h"

#define V3 "0x0027"
#define V4 "0x005e"
#define V5E "0x0063"
#define V5P "0x0062"
#define V6E "0x006f"
#define V7X "0x0076"

static sy_tpu_host host;

static void new_host(const char *id, int functions) {
  new_machine();
  add_chips(id, functions);
  host = sy_tpu_host_find(&search);
}

static bool holds(const char *name, const char *value) {
  const char *found = getenv(name);
  return found && strcmp(found, value) == 0;
}

static bool has_topology(int ranks, int hosts, const char *wanted) {
  char found[SY_TOPOLOGY_BYTES];
  return CHECK_OK(sy_tpu_topology(&host, ranks, hosts, found)) && strcmp(found, wanted) == 0;
}

static void every_chip_has_its_usual_slices(void) {
  static const struct {
    const char *id;
    int each, hosts;
    const char *topology;
  } slices[] = {
      {V3, 4, 1, "2,2,1"},    {V3, 4, 4, "4,4,1"},    {V3, 4, 8, "4,8,1"},    {V4, 2, 1, "1,2,1"},
      {V4, 4, 1, "2,2,1"},    {V4, 4, 2, "2,2,2"},    {V4, 4, 4, "2,2,4"},    {V5P, 4, 8, "2,4,4"},
      {V5P, 4, 16, "4,4,4"},  {V5P, 4, 32, "4,4,8"},  {V5E, 1, 1, "1,1,1"},   {V5E, 8, 1, "2,4,1"},
      {V5E, 4, 4, "4,4,1"},   {V6E, 4, 1, "2,2,1"},   {V6E, 8, 1, "2,4,1"},   {V6E, 4, 2, "2,4,1"},
      {V6E, 4, 32, "8,16,1"}, {V7X, 2, 1, "1,1,1,2"}, {V7X, 4, 1, "1,2,1,2"}, {V7X, 8, 1, "2,2,1,2"},
      {V7X, 8, 2, "2,2,2,2"},
  };
  for (int i = 0; i < SY_COUNT(slices); i++) {
    new_host(slices[i].id, slices[i].each);
    if (!CHECK(has_topology(slices[i].each * slices[i].hosts, slices[i].hosts, slices[i].topology))) printf("%d\n", i);
  }
}

static void variables_describe_other_slices(void) {
  char unused[SY_TOPOLOGY_BYTES];
  new_host(V5P, 4);
  CHECK_ERROR(sy_tpu_topology(&host, 192, 48, unused), SY_INVALID, "give its mesh in TORCH_TPU_TOPOLOGY");
  setenv("TPU_HOST_BOUNDS", "2,2,12", 1);
  setenv("TPU_CHIPS_PER_HOST_BOUNDS", "2,2,1", 1);
  CHECK(has_topology(192, 48, "4,4,12") && has_topology(4, 1, "2,2,1"));
  setenv("TORCH_TPU_TOPOLOGY", "4,1,1", 1);
  CHECK(has_topology(4, 1, "4,1,1"));
  const char *wrong[] = {"2,4,1", "2x2", "4", "2,2,1,", "2,2,1,1,1", "-2,-2,1", "99999999999,1,1"};
  for (int i = 0; i < SY_COUNT(wrong); i++) {
    setenv("TORCH_TPU_TOPOLOGY", wrong[i], 1);
    CHECK_ERROR(sy_tpu_topology(&host, 4, 1, unused), SY_INVALID, "is not a mesh of 4 ranks");
  }
}

static void ranks_that_fit_no_slice_are_refused(void) {
  char unused[SY_TOPOLOGY_BYTES];
  new_host(V6E, 4);
  CHECK_ERROR(sy_tpu_topology(&host, 8, 1, unused), SY_INVALID, "8 ranks do not fit 1 host with room for 4 on TPU v6e");
  CHECK_ERROR(sy_tpu_topology(&host, 3, 1, unused), SY_INVALID, "use all 4 of each host");
  CHECK_ERROR(sy_tpu_topology(&host, 2, 1, unused), SY_INVALID, "no slice of TPU v6e with 2 ranks");
  new_host(V7X, 8);
  CHECK_ERROR(sy_tpu_topology(&host, 3, 1, unused), SY_INVALID, "no slice of TPU v7x with 3 ranks");
}

static void a_container_counts_the_chips_that_it_was_given(void) {
  new_machine();
  const char *groups[] = {"../../kernel/iommu_groups/5", "../../kernel/iommu_groups/6"};
  for (int i = 0; i < 2; i++) CHECK(symlink(groups[i], place(add_pci_device("0x1ae0", V6E), "iommu_group")) == 0);
  CHECK(sy_tpu_host_find(&search).ranks == 2);
  write_text(place(root, "dev/vfio/6"), "");
  CHECK(sy_tpu_host_find(&search).ranks == 1);
}

static void a_lone_process_keeps_all_chips(void) {
  new_host(V6E, 4);
  setenv("WORLD_SIZE", "4", 1);
  CHECK_OK(sy_claim_tpu_for_rank(&host));
  CHECK(!getenv("TPU_VISIBLE_CHIPS"));
}

static void torchrun_alone_is_enough_on_one_host(void) {
  new_host(V7X, 4);
  become_rank(3, 4, 1);
  CHECK_OK(sy_claim_tpu_for_rank(&host));
  CHECK(holds("TPU_PROCESS_ADDRESSES", "localhost:8476,localhost:8477,localhost:8478,localhost:8479"));
  CHECK(holds("TPU_PROCESS_PORT", "8479") && holds("TPU_VISIBLE_CHIPS", "3") && holds("TPU_HOST_BOUNDS", "1,2,1,2"));
  CHECK(holds("TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1,1") && holds("TPU_CHIPS_PER_HOST_BOUNDS", "1,1,1,1"));
}

static void several_hosts_exchange_their_addresses(void) {
  new_host(V4, 2);
  become_rank(3, 4, 2);
  setenv("TPU_WORKER_HOSTNAMES", "b.slice,a.slice", 1);
  setenv("TPU_WORKER_ID", "0", 1);
  sy_set_key_store(NULL);
  CHECK_ERROR(sy_claim_tpu_for_rank(&host), SY_FAILED_PRECONDITION, "torch.distributed's store");
  new_key_store();
  const char *others[][2] = {{"tpu_address/0", "a:8476"}, {"tpu_address/1", "a:8477"}, {"tpu_address/2", "b:8476"}};
  for (int i = 0; i < SY_COUNT(others); i++) {
    CHECK_OK(sy_rendezvous_put(others[i][0], strlen(others[i][0]), others[i][1], strlen(others[i][1])));
  }
  CHECK_OK(sy_claim_tpu_for_rank(&host));
  CHECK(holds("TPU_PROCESS_ADDRESSES", "a:8476,a:8477,b:8476,b.slice:8477") && holds("TPU_PROCESS_PORT", "8477"));
  CHECK(holds("CLOUD_TPU_TASK_ID", "3") && holds("TPU_VISIBLE_CHIPS", "1") && holds("TPU_PROCESS_BOUNDS", "2,2,1"));
  CHECK_ERROR(sy_rendezvous_get("late", 4, 1, &(char *){0}, &(size_t){0}), SY_UNAVAILABLE, "every rank must open");
}

static void torchtpus_variables_are_followed(void) {
  new_host(V6E, 2);
  become_rank(2, 4, 2);
  unsetenv("LOCAL_WORLD_SIZE");
  setenv("TORCH_TPU_TOPOLOGY", "2,2,1", 1);
  setenv("TORCH_TPU_SLICEBUILDER_ADDRESSES", "a:1,a:2,b:3", 1);
  CHECK_ERROR(sy_claim_tpu_for_rank(&host), SY_FAILED_PRECONDITION, "each of the 4");
  setenv("TORCH_TPU_SLICEBUILDER_ADDRESSES", "a:1,a:2,b:3,b:4", 1);
  setenv("LIBTPU_INIT_ARGS", "--xla_tpu_use_enhanced_launch_barrier=true", 1);
  setenv("TPU_CHIPS_PER_HOST_BOUNDS", "2,1,1", 1);
  for (int again = 0; again < 2; again++) {
    CHECK_OK(sy_claim_tpu_for_rank(&host));
    CHECK(holds("CLOUD_TPU_TASK_ID", "2") && holds("TPU_VISIBLE_CHIPS", "0") && holds("TPU_PROCESS_PORT", "3"));
    CHECK(holds("TPU_PROCESS_BOUNDS", "2,2,1") && holds("TPU_CHIPS_PER_HOST_BOUNDS", "1,1,1"));
    CHECK(holds("TPU_PROCESS_ADDRESSES", "a:1,a:2,b:3,b:4"));
    CHECK(holds("LIBTPU_INIT_ARGS",
                "--xla_tpu_use_enhanced_launch_barrier=true --xla_tpu_use_enhanced_launch_barrier=false"));
  }
}

static void a_choice_of_chips_is_kept(void) {
  const char *cases[][3] = {{"TPU_VISIBLE_CHIPS", "4,5,6,7", "5"}, {"TPU_VISIBLE_DEVICES", "6", "6"}};
  for (int i = 0; i < SY_COUNT(cases); i++) {
    new_host(V6E, 8);
    become_rank(1, 4, 1);
    setenv(cases[i][0], cases[i][1], 1);
    CHECK_OK(sy_claim_tpu_for_rank(&host));
    CHECK(holds("TPU_VISIBLE_CHIPS", cases[i][2]) && holds("TPU_VISIBLE_DEVICES", cases[i][2]));
  }
  setenv("TPU_VISIBLE_CHIPS", "2,3", 1);
  CHECK_ERROR(sy_claim_tpu_for_rank(&host), SY_FAILED_PRECONDITION, "2 chips for this host's 4 ranks");
}

static bool warns_with(int rank, int ranks) {
  new_host(V5E, 8);
  become_rank(rank, ranks, 1);
  char said[256] = "";
  FILE *terminal = stderr;
  stderr = fmemopen(said, sizeof said - 1, "w");
  if (!stderr) abort();
  sy_error *error = sy_claim_tpu_for_rank(&host);
  (void)fclose(stderr);
  stderr = terminal;
  return CHECK_OK(error) && strstr(said, "TPU_VISIBLE_CHIPS");
}

static void the_first_rank_on_a_part_of_a_host_says_what_may_go_wrong(void) {
  CHECK(warns_with(0, 4));
  CHECK(!warns_with(1, 4));
  CHECK(!warns_with(0, 8));
}

int main(void) {
  RUN(every_chip_has_its_usual_slices);
  RUN(variables_describe_other_slices);
  RUN(ranks_that_fit_no_slice_are_refused);
  RUN(a_container_counts_the_chips_that_it_was_given);
  RUN(a_lone_process_keeps_all_chips);
  RUN(torchrun_alone_is_enough_on_one_host);
  RUN(several_hosts_exchange_their_addresses);
  RUN(torchtpus_variables_are_followed);
  RUN(a_choice_of_chips_is_kept);
  RUN(the_first_rank_on_a_part_of_a_host_says_what_may_go_wrong);
  remove_folder(root);
  return check_summary();
}
