// An accelerator of the type MOCK, as a PluggableDevice whose memory is the host's.
//
// It has no kernels of its own. TensorFlow still prefers it to the CPU for every op that has a
// kernel for any device (Identity, variables, control flow), and copies tensors there as it does
// to a GPU. All work is done when the call returns, so streams, events and timers are empty.

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

struct SP_Stream_st {};
struct SP_Event_st {};

namespace {

constexpr uint64_t kAlignment = 256;
constexpr int64_t kMemoryBytes = int64_t{1} << 30;

template <typename... Arguments>
void Ignore(Arguments...) {}

// Sets each callback to a function of its type that does nothing.
template <typename... Callbacks>
void IgnoreAll(Callbacks&... callbacks) {
  ((callbacks = Ignore), ...);
}

void* AllocateOnHost(const SP_Device*, uint64_t bytes) {
  return std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
}

void FreeOnHost(const SP_Device*, void* memory) { std::free(memory); }

void Allocate(const SP_Device* device, uint64_t bytes, int64_t, SP_DeviceMemoryBase* memory) {
  *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, nullptr, AllocateOnHost(device, bytes), bytes, 0};
}

void Free(const SP_Device* device, SP_DeviceMemoryBase* memory) {
  FreeOnHost(device, memory->opaque);
}

TF_Bool ReportMemory(const SP_Device*, int64_t* available, int64_t* total) {
  *available = kMemoryBytes;
  *total = kMemoryBytes;
  return true;
}

void* Address(void* host) { return host; }
const void* Address(const void* host) { return host; }
void* Address(SP_DeviceMemoryBase* memory) { return memory->opaque; }
const void* Address(const SP_DeviceMemoryBase* memory) { return memory->opaque; }

template <typename To, typename From>
void Copy(const SP_Device*, To to, From from, uint64_t bytes, TF_Status*) {
  std::memcpy(Address(to), Address(from), bytes);
}

template <typename To, typename From>
void CopyOnStream(const SP_Device* device, SP_Stream, To to, From from, uint64_t bytes,
                  TF_Status* status) {
  Copy(device, to, from, bytes, status);
}

TF_Bool CallAtOnce(const SP_Device*, SP_Stream, SE_StatusCallbackFn callback, void* argument) {
  TF_Status* status = TF_NewStatus();
  callback(argument, status);
  TF_DeleteStatus(status);
  return true;
}

void CreateExecutor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor& executor = *params->stream_executor;
  executor.struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;

  executor.allocate = Allocate;
  executor.deallocate = Free;
  executor.host_memory_allocate = AllocateOnHost;
  executor.host_memory_deallocate = FreeOnHost;
  executor.device_memory_usage = ReportMemory;
  executor.get_allocator_stats = [](const SP_Device*, SP_AllocatorStats*) -> TF_Bool {
    return true;
  };

  executor.sync_memcpy_dtoh = Copy;
  executor.sync_memcpy_htod = Copy;
  executor.sync_memcpy_dtod = Copy;
  executor.memcpy_dtoh = CopyOnStream;
  executor.memcpy_htod = CopyOnStream;
  executor.memcpy_dtod = CopyOnStream;
  IgnoreAll(executor.mem_zero, executor.memset, executor.memset32);  // Only kernels call these.

  executor.create_stream = [](const SP_Device*, SP_Stream* stream, TF_Status*) {
    *stream = new SP_Stream_st;
  };
  executor.destroy_stream = [](const SP_Device*, SP_Stream stream) { delete stream; };
  executor.create_event = [](const SP_Device*, SP_Event* event, TF_Status*) {
    *event = new SP_Event_st;
  };
  executor.destroy_event = [](const SP_Device*, SP_Event event) { delete event; };
  executor.get_event_status = [](const SP_Device*, SP_Event) { return SE_EVENT_COMPLETE; };
  executor.host_callback = CallAtOnce;
  IgnoreAll(executor.create_stream_dependency, executor.get_stream_status, executor.record_event,
            executor.wait_for_event, executor.block_host_for_event, executor.block_host_until_done,
            executor.synchronize_all_activity, executor.create_timer, executor.destroy_timer,
            executor.start_timer, executor.stop_timer);
}

}  // namespace

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  SP_Platform& platform = *params->platform;
  platform.struct_size = SP_PLATFORM_STRUCT_SIZE;
  platform.name = "TF_DATABUF_TESTS";
  platform.type = "MOCK";
  platform.use_bfc_allocator = true;
  platform.force_memory_growth = true;

  SP_PlatformFns& functions = *params->platform_fns;
  functions.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  functions.get_device_count = [](const SP_Platform*, int* count, TF_Status*) { *count = 1; };
  functions.create_device = [](const SP_Platform*, SE_CreateDeviceParams* created, TF_Status*) {
    created->device->struct_size = SP_DEVICE_STRUCT_SIZE;
    created->device->ordinal = created->ordinal;
  };
  functions.create_device_fns = [](const SP_Platform*, SE_CreateDeviceFnsParams* created,
                                   TF_Status*) {
    created->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  functions.create_timer_fns = [](const SP_Platform*, SP_TimerFns* timer, TF_Status*) {
    timer->nanoseconds = [](SP_Timer) { return uint64_t{0}; };
  };
  functions.create_stream_executor = CreateExecutor;
  IgnoreAll(functions.destroy_device, functions.destroy_device_fns,
            functions.destroy_stream_executor, functions.destroy_timer_fns,
            params->destroy_platform, params->destroy_platform_fns);
}
