/* Streams, events and kernel launches. A kernel is counted, and does nothing. */
#include <stddef.h>

#include "driver_types.h"
#include "simulation.h"

#define REGISTERS_PER_THREAD 32
#define BLOCKS_PER_MULTIPROCESSOR 2

#define LAUNCHES(name) \
  int name(void) { COUNT(kernels, 1); return 0; }

GIVES(cuStreamCreate, void *, new_timeline())
GIVES(cuStreamCreateWithPriority, void *, new_timeline())
GIVES(cuEventCreate, void *, new_timeline())
GIVES(cudaEventCreate, void *, new_timeline())
GIVES(cudaEventCreateWithFlags, void *, new_timeline())
GIVES(cuEventElapsedTime, float, 1)
GIVES(cuEventElapsedTime_v2, float, 1)

int cuCtxGetStreamPriorityRange(int *lowest, int *highest) {
  *lowest = 0;
  *highest = -5;
  return 0;
}

int cuStreamIsCapturing(void *stream, int *status) {
  *status = cudaStreamCaptureStatusNone;
  return 0;
}

int cuStreamQuery(void *stream) { return is_done(stream) ? cudaSuccess : cudaErrorNotReady; }

int cuEventQuery(void *event) { return cuStreamQuery(event); }

int cuStreamSynchronize(void *stream) {
  sleep_until_done(stream);
  return 0;
}

int cuEventSynchronize(void *event) { return cuStreamSynchronize(event); }

int cuEventRecord(void *event, void *stream) {
  mark(event, stream);
  return 0;
}

int cuStreamWaitEvent(void *stream, void *event) {
  wait_for_other(stream, event);
  return 0;
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *argument) {
  call_when_done(stream, function, argument);
  return 0;
}

GIVES_HANDLE(cuModuleLoadFatBinary)
GIVES_HANDLE(cuModuleLoadData)
GIVES_HANDLE(cuModuleLoadDataEx)
GIVES_HANDLE(cuModuleGetFunction)
GIVES_HANDLE(cudaGetFuncBySymbol)

GIVES(cuFuncGetAttribute, int, REGISTERS_PER_THREAD)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, BLOCKS_PER_MULTIPROCESSOR)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, BLOCKS_PER_MULTIPROCESSOR)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, BLOCKS_PER_MULTIPROCESSOR)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, BLOCKS_PER_MULTIPROCESSOR)

LAUNCHES(cuLaunchKernel)
LAUNCHES(cuLaunchKernelEx)
LAUNCHES(cudaLaunchKernel)
LAUNCHES(cudaLaunchKernelExC)

void *__cudaRegisterFatBinary(void) { return new_handle(); }

int cudaFuncGetAttributes(struct cudaFuncAttributes *attributes) {
  int architecture = 10 * gpu_attribute(cudaDevAttrComputeCapabilityMajor);
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = gpu_attribute(cudaDevAttrMaxThreadsPerBlock),
      .numRegs = REGISTERS_PER_THREAD,
      .ptxVersion = architecture,
      .binaryVersion = architecture,
  };
  return 0;
}
