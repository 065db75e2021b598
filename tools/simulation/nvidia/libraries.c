/* cuDNN, cuBLAS and NCCL. They accept everything, and their products take the set time. */
#include <stdint.h>
#include <string.h>
#include <sys/random.h>

#include "simulation.h"

#define CUDNN_RELEASE 91002
#define CUBLAS_RELEASE 120900
#define NCCL_RELEASE 23007
#define NCCL_ID_BYTES 128
#define CUBLAS_HEURISTIC_BYTES 96

struct library_handle {
  void *stream;
};

static int run_product(void *stream) {
  COUNT(products, 1);
  add_work(stream, simulated_settings.product_seconds);
  return 0;
}

/* cuDNN. */

enum { TYPE_INT64 = 3 };
enum {
  ENGINECFG_KNOB_CHOICES = 302,
  EXECUTION_PLAN_COMPUTED_INTERMEDIATE_UIDS = 403,
  EXECUTION_PLAN_RUN_ONLY_INTERMEDIATE_UIDS = 404,
  OPERATIONGRAPH_ENGINE_GLOBAL_COUNT = 802,
  ENGINE_KNOB_INFO = 1302,
  ENGINE_NUMERICAL_NOTE = 1303,
  ENGINE_BEHAVIOR_NOTE = 1305,
};

GIVES_HANDLE(cudnnCreate)
GIVES_HANDLE(cudnnCreateTensorDescriptor)
GIVES_HANDLE(cudnnCreateFilterDescriptor)
GIVES_HANDLE(cudnnCreateConvolutionDescriptor)
GIVES_HANDLE(cudnnCreatePoolingDescriptor)
GIVES_HANDLE(cudnnCreateActivationDescriptor)

size_t cudnnGetVersion(void) { return CUDNN_RELEASE; }

size_t cudnnGetCudartVersion(void) { return CUDA_RELEASE; }

const char *cudnnGetErrorString(void) { return "simulated error"; }

int cudnnGetProperty(int part, int *value) {
  int major_minor_patch[] = {CUDNN_RELEASE / 10000, CUDNN_RELEASE / 100 % 100, CUDNN_RELEASE % 100};
  *value = major_minor_patch[part];
  return 0;
}

int cudnnSetStream(struct library_handle *handle, void *stream) {
  handle->stream = stream;
  return 0;
}

int cudnnBackendCreateDescriptor(int type, void **descriptor) {
  *descriptor = new_handle();
  return 0;
}

static int is_empty_list(int attribute) {
  switch (attribute) {
    case ENGINECFG_KNOB_CHOICES:
    case EXECUTION_PLAN_COMPUTED_INTERMEDIATE_UIDS:
    case EXECUTION_PLAN_RUN_ONLY_INTERMEDIATE_UIDS:
    case ENGINE_KNOB_INFO:
    case ENGINE_NUMERICAL_NOTE:
    case ENGINE_BEHAVIOR_NOTE: return 1;
    default: return 0;
  }
}

/* Every operation has one engine, with no knobs, no caveats and no workspace. */
int cudnnBackendGetAttribute(void *descriptor, int attribute, int type, int64_t room,
                             int64_t *count, int64_t *values) {
  if (count) *count = is_empty_list(attribute) ? 0 : 1;
  if (values && room && type == TYPE_INT64) {
    *values = attribute == OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
  }
  return 0;
}

int cudnnBackendExecute(struct library_handle *handle) { return run_product(handle->stream); }

/* cuBLAS. */

GIVES_HANDLE(cublasCreate_v2)
GIVES_HANDLE(cublasLtCreate)
GIVES_HANDLE(cublasLtMatmulDescCreate)
GIVES_HANDLE(cublasLtMatrixLayoutCreate)
GIVES_HANDLE(cublasLtMatmulPreferenceCreate)

size_t cublasLtGetVersion(void) { return CUBLAS_RELEASE; }

int cublasGetVersion_v2(void *handle, int *version) {
  *version = CUBLAS_RELEASE;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int room, void *results, int *count) {
  memset(results, 0, CUBLAS_HEURISTIC_BYTES);
  *count = 1;
  return 0;
}

int cublasLtMatmul(void *handle, void *product, void *alpha, void *a, void *a_layout, void *b,
                   void *b_layout, void *beta, void *c, void *c_layout, void *d, void *d_layout,
                   void *algorithm, void *workspace, size_t workspace_bytes, void *stream) {
  return run_product(stream);
}

/* NCCL. No data moves, so an all-reduce does not wait for the other GPUs. */

GIVES(ncclGetVersion, int, NCCL_RELEASE)
GIVES_HANDLE(ncclCommInitRank)
GIVES_HANDLE(ncclCommInitRankConfig)

const char *ncclGetErrorString(void) { return "simulated error"; }

int ncclGetUniqueId(char *id) { return getrandom(id, NCCL_ID_BYTES, 0) != NCCL_ID_BYTES; }

int ncclCommInitAll(void **communicators, int count) {
  for (int rank = 0; rank < count; rank++) communicators[rank] = new_handle();
  return 0;
}

int ncclCommGetAsyncError(void *communicator, int *error) {
  *error = 0;
  return 0;
}

int ncclAllReduce(void) {
  COUNT(all_reduces, 1);
  return simulated_settings.nccl_result;
}
