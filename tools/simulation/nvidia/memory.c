/* Device memory, which is address space of the host that is all but never touched.
 *
 * TensorFlow sends sizes and counters through the device, so a scalar keeps its value. Anything
 * larger reads as zeros.
 */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "simulation.h"

#define SCALAR_BYTES 8
#define BYTES_PER_GPU ((size_t)1 << 40) /* So that an address tells whose it is. */
#define PAGE_BYTES ((size_t)2 << 20)

enum { POINTER_CONTEXT = 1, POINTER_MEMORY_TYPE = 2, POINTER_DEVICE = 9 };
enum { DEVICE_MEMORY = 2 };

static char *all_memory;
static size_t used_bytes[MAX_GPUS];

__attribute__((constructor)) static void map_all_memory(void) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char *start = mmap(NULL, MAX_GPUS * BYTES_PER_GPU, PROT_NONE, flags, -1, 0);
  all_memory = start + -(uintptr_t)start % PAGE_BYTES;
}

static void *reserve(size_t bytes) {
  int gpu = current_gpu();
  size_t rounded = (bytes / PAGE_BYTES + 1) * PAGE_BYTES;
  size_t offset = __atomic_fetch_add(&used_bytes[gpu], rounded, __ATOMIC_RELAXED);
  char *start = all_memory + gpu * BYTES_PER_GPU + offset;
  mprotect(start, rounded, PROT_READ | PROT_WRITE);
  return start;
}

static int gpu_of(const char *address) {
  size_t gpu = (size_t)(address - all_memory) / BYTES_PER_GPU;
  return gpu < MAX_GPUS ? gpu : current_gpu();
}

static void transfer(void *target, const void *source, size_t bytes, void *stream) {
  if (bytes <= SCALAR_BYTES) memmove(target, source, bytes);
  add_work(stream, bytes * simulated_settings.seconds_per_copied_byte);
}

GIVES_HANDLE(cuMemCreate)
GIVES(cuMemGetAllocationGranularity, size_t, PAGE_BYTES)

int cuMemAlloc_v2(void **address, size_t bytes) {
  *address = reserve(bytes);
  return 0;
}

int cuMemHostAlloc(void **address, size_t bytes) { return cuMemAlloc_v2(address, bytes); }

int cuMemAddressReserve(void **address, size_t bytes) { return cuMemAlloc_v2(address, bytes); }

int cuMemGetInfo_v2(size_t *available, size_t *total) {
  *available = gpu_bytes();
  *total = gpu_bytes();
  return 0;
}

/* The constants of a compiled module. */
int cuModuleGetGlobal_v2(void **address, size_t *size) {
  size_t ample = 64 << 20;
  if (address) *address = reserve(ample);
  if (size) *size = ample;
  return 0;
}

int cuPointerGetAttribute(void *value, int attribute, void *address) {
  if (attribute == POINTER_CONTEXT) *(void **)value = context_of(gpu_of(address));
  if (attribute == POINTER_MEMORY_TYPE) *(int *)value = DEVICE_MEMORY;
  if (attribute == POINTER_DEVICE) *(int *)value = gpu_of(address);
  return 0;
}

int cuMemcpyHtoDAsync_v2(void *target, const void *source, size_t bytes, void *stream) {
  COUNT(bytes_to_device, bytes);
  transfer(target, source, bytes, stream);
  return 0;
}

int cuMemcpyDtoHAsync_v2(char *target, char *source, size_t bytes, void *stream) {
  COUNT(bytes_to_host, bytes);
  memset(target, 0, bytes);
  transfer(target, source, bytes, stream);
  if (bytes == 1) {
    COUNT(flags_read, 1);
    *target = *source || simulated_settings.flags_are_true;
    *source = 0; /* If this is a loop's condition, no kernel would ever clear it. */
  }
  return 0;
}

int cuMemcpyHtoD_v2(void *target, const void *source, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(target, source, bytes, NULL);
}

int cuMemcpyDtoH_v2(void *target, void *source, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(target, source, bytes, NULL);
}

int cuMemcpyDtoDAsync_v2(void *target, const void *source, size_t bytes) {
  if (gpu_of(target) != gpu_of(source)) COUNT(bytes_between_devices, bytes);
  if (bytes <= SCALAR_BYTES) memmove(target, source, bytes);
  return 0;
}

int cuMemcpyPeerAsync(void *target, void *to, const void *source, void *from, size_t bytes) {
  return cuMemcpyDtoDAsync_v2(target, source, bytes);
}
