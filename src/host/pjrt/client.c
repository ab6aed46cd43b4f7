// The client, its devices and their memories. The devices are virtual: they share one stream.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/pjrt/link.h"
#include "host/pjrt/packed.h"

static void open_device(PJRT_Client *client, int id) {
  const sy_settings *settings = &client->settings;
  PJRT_Device *device = client->devices[id] = &client->chips[id];
  client->memories[id] = &device->memory;
  device->client = client;
  device->memory.device = device;
  (void)snprintf(device->memory.text, sizeof device->memory.text, "SystolicMemory(id=%d)", id);
  PJRT_DeviceDescription *description = &device->description;
  description->id = id;
  description->kind = settings->cpu_name;
  (void)snprintf(description->text, sizeof description->text, "SystolicDevice(id=%d, %s)", id, settings->cpu_name);
  const char *isa = sy_kernels_name(settings->kernels);
  description->attributes[0] = sy_named_value("isa", PJRT_NamedValue_kString, strlen(isa));
  description->attributes[0].string_value = isa;
  description->attributes[1] = sy_named_value("threads", PJRT_NamedValue_kInt64, 1);
  description->attributes[1].int64_value = settings->threads;
  description->nattributes = settings->chip ? 3 : 2;
  if (!settings->chip) return;
  description->attributes[2] = sy_named_value("rehearses", PJRT_NamedValue_kString, strlen(settings->chip->name));
  description->attributes[2].string_value = settings->chip->name;
}

static void free_client(PJRT_Client *client) {
  for (sy_link *link; (link = client->links); free(link)) client->links = link->next;
  free((void *)client->devices);
  free((void *)client->memories);
  free(client);
}

// Returns the value of an integer option, or 0 if it is absent.
static int64_t integer_option(const PJRT_Client_Create_Args *args, const char *name) {
  for (size_t i = 0; i < args->num_options; i++) {
    const PJRT_NamedValue *option = &args->create_options[i];
    bool named = option->name_size == strlen(name) && !memcmp(option->name, name, option->name_size);
    if (named && option->type == PJRT_NamedValue_kInt64) return option->int64_value;
  }
  return 0;
}

sy_error *sy_host_client_create(PJRT_Client_Create_Args *args) {
  // If this were accepted, each process of a distributed job would behave as though it were the only one.
  int64_t nodes = integer_option(args, "num_nodes");
  if (nodes > 1)
    return sy_errorf(SY_UNIMPLEMENTED, "a client of the host plugin spans one process, not %" PRId64, nodes);
  sy_settings settings;
  SY_TRY(sy_settings_read(&settings));
  size_t chips = (size_t)settings.chips;
  PJRT_Client *client = calloc(1, sizeof *client + chips * sizeof(PJRT_Device));
  if (!client) return sy_out_of_memory();
  client->settings = settings;
  client->callback = (sy_callback_fn)(intptr_t)integer_option(args, "callback"); // NOLINT(performance-no-int-to-ptr)
  // A program that calls back runs outside the queue, where nothing would keep zero-copy memory from being returned.
  client->copies_uploads = integer_option(args, "copy_uploads") || client->callback;
  client->devices = (PJRT_Device **)calloc(chips, sizeof(PJRT_Device *));
  client->memories = (PJRT_Memory **)calloc(chips, sizeof(PJRT_Memory *));
  sy_error *error = !client->devices || !client->memories
                        ? sy_out_of_memory()
                        : sy_stream_start(&client->stream, settings.kernels, settings.threads);
  if (error) {
    free_client(client);
    return error;
  }
  for (int id = 0; id < settings.chips; id++) open_device(client, id);
  args->client = client;
  return NULL;
}

sy_error *sy_host_client_destroy(PJRT_Client_Destroy_Args *args) {
  if (!args->client) return NULL;
  sy_stream_stop(&args->client->stream);
  free_client(args->client);
  return NULL;
}

void sy_host_trim(PJRT_Client *client) {
  sy_stream *stream = &client->stream;
  sy_error *error = sy_stream_enter(stream);
  if (error) {
    sy_error_release(error);
    return;
  }
  sy_stream_wait(stream, stream->submitted);
  sy_release_packed_weights(client);
  sy_heap_trim(&stream->heap, sy_stream_completed(stream));
  sy_stream_leave(stream);
}

sy_error *sy_host_platform_name(PJRT_Client_PlatformName_Args *args) {
  return sy_answer_text("systolic", &args->platform_name, &args->platform_name_size);
}

sy_error *sy_host_platform_version(PJRT_Client_PlatformVersion_Args *args) {
  return sy_answer_text("Systolic host plugin", &args->platform_version, &args->platform_version_size);
}

sy_error *sy_host_process_index(PJRT_Client_ProcessIndex_Args *args) {
  args->process_index = 0;
  return NULL;
}

sy_error *sy_host_update_processes(PJRT_Client_UpdateGlobalProcessInfo_Args *args) {
  (void)args;
  return NULL;
}

sy_error *sy_host_devices(PJRT_Client_Devices_Args *args) {
  args->devices = args->client->devices;
  args->num_devices = (size_t)args->client->settings.chips;
  return NULL;
}

sy_error *sy_host_addressable_devices(PJRT_Client_AddressableDevices_Args *args) {
  args->addressable_devices = args->client->devices;
  args->num_addressable_devices = (size_t)args->client->settings.chips;
  return NULL;
}

sy_error *sy_host_device_by_id(PJRT_Client *client, int64_t id, PJRT_Device **out) {
  if (id < 0 || id >= client->settings.chips) {
    return sy_errorf(SY_INVALID, "there is no device %" PRId64 ": the host plugin has %d (SYSTOLIC_CHIPS)", id,
                     client->settings.chips);
  }
  *out = client->devices[id];
  return NULL;
}

sy_error *sy_host_lookup_device(PJRT_Client_LookupDevice_Args *args) {
  return sy_host_device_by_id(args->client, args->id, &args->device);
}

sy_error *sy_host_lookup_addressable_device(PJRT_Client_LookupAddressableDevice_Args *args) {
  return sy_host_device_by_id(args->client, args->local_hardware_id, &args->addressable_device);
}

sy_error *sy_host_memories(PJRT_Client_AddressableMemories_Args *args) {
  args->addressable_memories = args->client->memories;
  args->num_addressable_memories = (size_t)args->client->settings.chips;
  return NULL;
}

sy_error *sy_host_default_assignment(PJRT_Client_DefaultDeviceAssignment_Args *args) {
  int64_t count = (int64_t)args->num_replicas * args->num_partitions;
  if (args->num_replicas < 1 || count < 1 || count > args->client->settings.chips ||
      (size_t)count > args->default_assignment_size) {
    return sy_errorf(SY_INVALID, "%d replicas of %d partitions do not fit %d devices and a list of %zu",
                     args->num_replicas, args->num_partitions, args->client->settings.chips,
                     args->default_assignment_size);
  }
  for (int i = 0; i < count; i++) args->default_assignment[i] = i;
  return NULL;
}

sy_error *sy_host_description_id(PJRT_DeviceDescription_Id_Args *args) {
  args->id = args->device_description->id;
  return NULL;
}

sy_error *sy_host_description_process(PJRT_DeviceDescription_ProcessIndex_Args *args) {
  args->process_index = 0;
  return NULL;
}

sy_error *sy_host_description_attributes(PJRT_DeviceDescription_Attributes_Args *args) {
  args->attributes = args->device_description->attributes;
  args->num_attributes = args->device_description->nattributes;
  return NULL;
}

sy_error *sy_host_description_kind(PJRT_DeviceDescription_Kind_Args *args) {
  return sy_answer_text(args->device_description->kind, &args->device_kind, &args->device_kind_size);
}

sy_error *sy_host_description_debug_string(PJRT_DeviceDescription_DebugString_Args *args) {
  return sy_answer_text(args->device_description->text, &args->debug_string, &args->debug_string_size);
}

sy_error *sy_host_description_string(PJRT_DeviceDescription_ToString_Args *args) {
  return sy_answer_text(args->device_description->text, &args->to_string, &args->to_string_size);
}

sy_error *sy_host_device_description(PJRT_Device_GetDescription_Args *args) {
  args->device_description = &args->device->description;
  return NULL;
}

sy_error *sy_host_device_is_addressable(PJRT_Device_IsAddressable_Args *args) {
  args->is_addressable = true;
  return NULL;
}

sy_error *sy_host_device_hardware_id(PJRT_Device_LocalHardwareId_Args *args) {
  args->local_hardware_id = args->device->description.id;
  return NULL;
}

sy_error *sy_host_device_memories(PJRT_Device_AddressableMemories_Args *args) {
  args->memories = &args->device->client->memories[args->device->description.id];
  args->num_memories = 1;
  return NULL;
}

sy_error *sy_host_device_default_memory(PJRT_Device_DefaultMemory_Args *args) {
  args->memory = &args->device->memory;
  return NULL;
}

sy_error *sy_host_device_memory_stats(PJRT_Device_MemoryStats_Args *args) {
  PJRT_Device *device = args->device;
  sy_stream *stream = sy_stream_of(device);
  const sy_settings *settings = &device->client->settings;
  SY_TRY(sy_stream_enter(stream));
  *args = (PJRT_Device_MemoryStats_Args){
      .struct_size = args->struct_size,
      .extension_start = args->extension_start,
      .device = device,
      .bytes_in_use = device->in_use,
      .peak_bytes_in_use = device->peak_in_use,
      .peak_bytes_in_use_is_set = true,
      .num_allocs = device->allocations,
      .num_allocs_is_set = true,
      .largest_alloc_size = device->largest_allocation,
      .largest_alloc_size_is_set = true,
      .bytes_limit = settings->chip ? settings->chip_memory : sy_heap_limit(&stream->heap),
      .bytes_limit_is_set = true,
      .pool_bytes = stream->heap.resident,
      .pool_bytes_is_set = !settings->chip,
      .peak_pool_bytes = stream->heap.peak_resident,
      .peak_pool_bytes_is_set = !settings->chip};
  sy_stream_leave(stream);
  return NULL;
}

sy_error *sy_host_memory_id(PJRT_Memory_Id_Args *args) {
  args->id = args->memory->device->description.id;
  return NULL;
}

sy_error *sy_host_memory_kind(PJRT_Memory_Kind_Args *args) {
  return sy_answer_text(SY_MEMORY_KIND, &args->kind, &args->kind_size);
}

sy_error *sy_host_memory_kind_id(PJRT_Memory_Kind_Id_Args *args) {
  args->kind_id = 0;
  return NULL;
}

sy_error *sy_host_memory_debug_string(PJRT_Memory_DebugString_Args *args) {
  return sy_answer_text(args->memory->text, &args->debug_string, &args->debug_string_size);
}

sy_error *sy_host_memory_string(PJRT_Memory_ToString_Args *args) {
  return sy_answer_text(args->memory->text, &args->to_string, &args->to_string_size);
}

sy_error *sy_host_memory_devices(PJRT_Memory_AddressableByDevices_Args *args) {
  args->devices = &args->memory->device;
  args->num_devices = 1;
  return NULL;
}
