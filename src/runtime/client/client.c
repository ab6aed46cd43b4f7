// Opens and closes a client.
#include <stdio.h>
#include <stdlib.h>

#include "base/variable.h"
#include "runtime/client/compile.h"
#include "runtime/client/state.h"
#include "runtime/pjrt/create.h"
#include "runtime/target/dump.h"

atomic_uint sy_era;

static void end_era(void) { sy_era++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, end_era); }

sy_error *sy_client_gone(void) {
  return sy_errorf(SY_FAILED_PRECONDITION,
                   "the device was opened before this process forked or began to exit, and cannot be used now; with "
                   "multiprocessing, use the 'spawn' start method");
}

static sy_error *open_devices(sy_client *client) {
  PJRT_Client_AddressableDevices_Args list = SY_ARGS(PJRT_Client_AddressableDevices, .client = client->handle);
  SY_TRY(SY_CALL(client->api, PJRT_Client_AddressableDevices, &list));
  if (!list.num_addressable_devices) return sy_errorf(SY_UNAVAILABLE, "it has no devices");
  client->devices = sy_arena_zalloc(&client->arena, list.num_addressable_devices * sizeof(sy_device));
  if (!client->devices) return sy_out_of_memory();
  for (size_t i = 0; i < list.num_addressable_devices; i++) {
    sy_device *device = &client->devices[client->ndevices++];
    *device = (sy_device){.client = client,
                          .api = client->api,
                          .handle = list.addressable_devices[i],
                          .programs_lock = PTHREAD_MUTEX_INITIALIZER};
    sy_queue_init(&device->queue, client->api);
    SY_TRY(sy_device_describe(device));
  }
  return NULL;
}

static sy_error *open_plugin(sy_client *client, const sy_search *search) {
  SY_TRY(sy_plugin_open(search, &client->plugin, &client->api, &client->handle));
  SY_TRY(open_devices(client));
  const sy_device *first = client->devices;
  client->target = sy_target_of(sy_device_property(first, "platform"), sy_device_property(first, "device_kind"),
                                sy_device_property(first, "compute_capability"));
  client->disk_cache.api = client->api;
  client->disk_cache.client = client->handle;
  return NULL;
}

static sy_error *choose_dump_target(sy_client *client) {
  const char *chip = sy_variable("SYSTOLIC_DUMP_FOR");
  if (!chip) return NULL;
  SY_TRY(sy_error_context(sy_target_find(chip, &client->dump_target), "SYSTOLIC_DUMP_FOR=%s", chip));
  if (!sy_is_dumping())
    (void)fputs("systolic: SYSTOLIC_DUMP_FOR writes nothing until SYSTOLIC_DUMP names a folder\n", stderr);
  return NULL;
}

static sy_error *choose_attention(sy_client *client) {
  const char *word = sy_variable("SYSTOLIC_ATTENTION");
  if (!word) return NULL;
  return sy_error_context(sy_attention_mode_parse(word, &client->attention), "SYSTOLIC_ATTENTION=%s", word);
}

sy_error *sy_client_create(const sy_search *search, sy_client **out) {
  sy_client *client = calloc(1, sizeof *client);
  if (!client) return sy_out_of_memory();
  client->era = sy_era;
  const sy_plugin *plugin = &client->plugin;
  sy_error *error = sy_plugin_choose(search, &client->plugin);
  if (!error) error = choose_dump_target(client);
  if (!error) error = choose_attention(client);
  if (!error) error = sy_error_context(open_plugin(client, search), "cannot open the plugin %s", plugin->library);
  if (!error) error = sy_disk_cache_open(&client->disk_cache, search, plugin, client->target.kind == SY_TARGET_XLA_CPU);
  if (error) {
    sy_client_destroy(client);
    return error;
  }
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  (void)atexit(end_era); // after loading, so that it runs before this plugin's destructors
  if (plugin->kind == SY_PLUGIN_HOST && plugin->by_default) {
    (void)fputs(
        "systolic: no TPU was found, so device \"tpu\" runs on the CPU (SYSTOLIC_PLUGIN=host hides this line)\n",
        stderr);
  }
  *out = client;
  return NULL;
}

void sy_client_destroy(sy_client *client) {
  if (!client || !sy_client_alive(client)) return;
  for (int i = 0; i < client->ndevices; i++) {
    sy_backlog_join(&client->devices[i]);
    sy_compilers_join(&client->devices[i]);
    sy_queue_destroy(&client->devices[i].queue);
    sy_map_clear(&client->devices[i].programs, NULL);
  }
  if (client->handle) sy_error_release(SY_DO(client->api, PJRT_Client_Destroy, .client = client->handle));
  sy_disk_cache_close(&client->disk_cache);
  sy_arena_destroy(&client->arena);
  free(client);
}

const sy_plugin *sy_client_plugin(const sy_client *client) { return &client->plugin; }
int sy_client_device_count(const sy_client *client) { return client->ndevices; }

sy_device *sy_client_device(const sy_client *client, int index) {
  return index >= 0 && index < client->ndevices ? &client->devices[index] : NULL;
}

const sy_target *sy_device_target(const sy_device *device) { return &device->client->target; }

const sy_target *sy_device_dump_target(const sy_device *device) {
  return device->client->dump_target.dump_only ? &device->client->dump_target : NULL;
}
