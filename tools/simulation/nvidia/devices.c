/* The GPUs, as CUDA's driver, its runtime and NVML describe them. They are A100s. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver_types.h"
#include "simulation.h"

#define NVML_NOT_SUPPORTED 3
#define VIRTUAL_MEMORY_MANAGEMENT 102 /* An attribute that only the driver has. */

static char contexts[MAX_GPUS]; /* A GPU's context is the address of its entry. */
static __thread char *current_context;

static int from_environment(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text ? atoi(text) : otherwise;
}

int gpu_count(void) { return from_environment("SIMULATED_GPUS", 1); }

size_t gpu_bytes(void) { return (size_t)80 << 30; }

int current_gpu(void) { return current_context ? current_context - contexts : 0; }

void *context_of(int gpu) { return contexts + gpu; }

void *new_handle(void) { return calloc(1, 256); }

/* The driver numbers its attributes as the runtime does. */
int gpu_attribute(int attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return 8;
    case cudaDevAttrMultiProcessorCount: return 108;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return UINT16_MAX;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
    case cudaDevAttrTotalConstantMemory: return 64 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 163 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 164 << 10;
    case cudaDevAttrReservedSharedMemoryPerBlock: return 1 << 10;
    case cudaDevAttrL2CacheSize: return 40 << 20;
    case cudaDevAttrClockRate: return 1410000;
    case cudaDevAttrMemoryClockRate: return 1215000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case cudaDevAttrUnifiedAddressing:
    case VIRTUAL_MEMORY_MANAGEMENT: return 1;
    default: return 0;
  }
}

/* The driver. */

GIVES(cuDriverGetVersion, int, CUDA_RELEASE)
GIVES(cuDeviceGetCount, int, gpu_count())
GIVES(cuDeviceTotalMem_v2, size_t, gpu_bytes())
GIVES(cuDeviceCanAccessPeer, int, 1)
GIVES(cuCtxGetCurrent, void *, current_context)
GIVES(cuCtxGetDevice, int, current_gpu())

int cuDeviceGet(int *device, int gpu) {
  *device = gpu;
  return 0;
}

int cuDeviceGetName(char *name, int size) {
  snprintf(name, size, GPU_NAME);
  return 0;
}

int cuDeviceGetPCIBusId(char *id, int size, int gpu) {
  snprintf(id, size, "0000:%02x:00.0", gpu + 1);
  return 0;
}

/* SIMULATED_HOST tells the GPUs of several simulated hosts apart. */
int cuDeviceGetUuid_v2(unsigned char uuid[16], int gpu) {
  memset(uuid, 0, 16);
  uuid[0] = from_environment("SIMULATED_HOST", 0);
  uuid[15] = gpu;
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute) {
  *value = gpu_attribute(attribute);
  return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int gpu) {
  *context = context_of(gpu);
  return 0;
}

int cuDevicePrimaryCtxGetState(int gpu, unsigned *flags, int *is_active) {
  *flags = 0;
  *is_active = 0;
  return 0;
}

int cuCtxSetCurrent(void *context) {
  current_context = context;
  return 0;
}

int cuGetErrorName(int error, const char **name) {
  *name = "SIMULATED_ERROR";
  return 0;
}

int cuGetErrorString(int error, const char **text) { return cuGetErrorName(error, text); }

/* The runtime. */

GIVES(cudaDriverGetVersion, int, CUDA_RELEASE)
GIVES(cudaRuntimeGetVersion, int, CUDA_RELEASE)
GIVES(cudaGetDeviceCount, int, gpu_count())
GIVES(cudaGetDevice, int, current_gpu())
GIVES(cudaDeviceCanAccessPeer, int, 1)

const char *cudaGetErrorString(void) { return "simulated error"; }

int cudaSetDevice(int gpu) {
  current_context = context_of(gpu);
  return 0;
}

int cudaDeviceGetAttribute(int *value, int attribute) {
  return cuDeviceGetAttribute(value, attribute);
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties) {
  *properties = (struct cudaDeviceProp){
      .name = GPU_NAME,
      .totalGlobalMem = gpu_bytes(),
      .major = gpu_attribute(cudaDevAttrComputeCapabilityMajor),
      .multiProcessorCount = gpu_attribute(cudaDevAttrMultiProcessorCount),
      .warpSize = gpu_attribute(cudaDevAttrWarpSize),
      .maxThreadsPerBlock = gpu_attribute(cudaDevAttrMaxThreadsPerBlock),
      .maxThreadsPerMultiProcessor = gpu_attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
      .regsPerBlock = gpu_attribute(cudaDevAttrMaxRegistersPerBlock),
      .regsPerMultiprocessor = gpu_attribute(cudaDevAttrMaxRegistersPerMultiprocessor),
      .sharedMemPerBlock = gpu_attribute(cudaDevAttrMaxSharedMemoryPerBlock),
      .sharedMemPerMultiprocessor = gpu_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .l2CacheSize = gpu_attribute(cudaDevAttrL2CacheSize),
      .clockRate = gpu_attribute(cudaDevAttrClockRate),
      .memoryClockRate = gpu_attribute(cudaDevAttrMemoryClockRate),
      .memoryBusWidth = gpu_attribute(cudaDevAttrGlobalMemoryBusWidth),
  };
  for (int axis = 0; axis < 3; axis++) {
    properties->maxThreadsDim[axis] = gpu_attribute(cudaDevAttrMaxBlockDimX + axis);
    properties->maxGridSize[axis] = gpu_attribute(cudaDevAttrMaxGridDimX + axis);
  }
  return 0;
}

int cudaGetDeviceProperties(struct cudaDeviceProp *properties) {
  return cudaGetDeviceProperties_v2(properties);
}

/* NVML. The GPUs have 16 lanes of PCIe 4, and no NVLink. */

const char *nvmlErrorString(void) { return "simulated error"; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  snprintf(version, size, "575.57.08");
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
  *device = contexts;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkGeneration(void *device, unsigned *generation) {
  *generation = 4;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(void *device, unsigned *lanes) {
  *lanes = 16;
  return 0;
}

int nvmlDeviceGetNvLinkState(void) { return NVML_NOT_SUPPORTED; }

int nvmlDeviceGetGpuFabricInfoV(void) { return NVML_NOT_SUPPORTED; }

struct nvml_field {
  unsigned id, scope;
  long long timestamp, latency;
  int type, result;
  unsigned long long value;
};

int nvmlDeviceGetFieldValues(void *device, int count, struct nvml_field *fields) {
  enum { UNSIGNED_INT = 1 };
  for (int number = 0; number < count; number++) {
    fields[number].type = UNSIGNED_INT;
    fields[number].result = 0;
    fields[number].value = 0;
  }
  return 0;
}
