// When the packed form of a weight is made, shared, displaced and given up.
#include <stdlib.h>

#include "check.h"
#include "host/pjrt/packed.h"

enum { BYTES = 1 << 20, WEIGHTS = 4, KEPT = 2 };

static PJRT_Client *client;
static PJRT_Buffer *weights[WEIGHTS];

typedef enum outcome { ABSENT, MADE, REUSED } outcome;

// What a launch of one product finds for a weight.
static outcome launch(int weight, uint64_t layout) {
  const sy_product_plan product = {.packed_bytes = BYTES, .packed_layout = layout};
  const sy_plan plan = {.npackings = 1, .packings = &(sy_packing){.product = &product}};
  char *packed = NULL, *to_make = NULL;
  sy_find_packed_weights(client, &plan, &weights[weight], 0, &packed, &to_make);
  return to_make ? MADE : packed ? REUSED : ABSENT;
}

static void begin(void) {
  PJRT_Client_Create_Args create = {0};
  CHECK_OK(sy_host_client_create(&create));
  client = create.client;
  CHECK_OK(sy_stream_enter(&client->stream));
  for (int i = 0; i < WEIGHTS; i++) {
    weights[i] = sy_host_buffer_new(client->devices[0], &(sy_type){.dtype = SY_U8}, 1);
    CHECK(sy_host_buffer_allocate(weights[i]));
  }
}

static void end(void) {
  for (int i = 0; i < WEIGHTS; i++) {
    sy_host_buffer_vacate(weights[i]);
    free(weights[i]);
  }
  CHECK(client->packed.bytes == 0 && client->stream.heap.in_use == 0);
  sy_stream_leave(&client->stream);
  CHECK_OK(sy_host_client_destroy(&(PJRT_Client_Destroy_Args){.client = client}));
}

static void the_second_launch_packs(void) {
  begin();
  CHECK(launch(0, 1) == ABSENT);
  CHECK(launch(0, 2) == ABSENT);
  CHECK(launch(0, 1) == MADE);
  CHECK(launch(0, 1) == REUSED);
  end();
}

static void a_model_beyond_the_budget_keeps_a_fixed_part(void) {
  begin();
  for (int pass = 0; pass < 4; pass++) {
    for (int i = 0; i < WEIGHTS; i++)
      CHECK(launch(i, 1) == (pass == 0 || i >= KEPT ? ABSENT : pass == 1 ? MADE : REUSED));
  }
  // The first weights go idle, and make way.
  CHECK(launch(KEPT, 1) == MADE);
  CHECK(launch(KEPT, 1) == REUSED);
  CHECK(client->packed.bytes == (int64_t)KEPT * BYTES);
  end();
}

static void packed_weights_make_way_for_arrays(void) {
  begin();
  CHECK(launch(0, 1) == ABSENT);
  CHECK(launch(0, 1) == MADE);
  sy_heap *heap = &client->stream.heap;
  heap->survey = NULL;
  heap->limit = heap->in_use + BYTES / 2;
  sy_heap_extent *array = sy_client_allocate(client, BYTES);
  CHECK(array != NULL);
  CHECK(launch(0, 1) == ABSENT);
  if (array) sy_heap_free(heap, array, 0);
  end();
}

int main(void) {
  setenv("SYSTOLIC_PACKED_MEMORY", "2M", 1);
  RUN(the_second_launch_packs);
  RUN(a_model_beyond_the_budget_keeps_a_fixed_part);
  RUN(packed_weights_make_way_for_arrays);
  return check_summary();
}
