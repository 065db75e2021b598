/* What the stand-ins share: the counters, the settings, and the time that streams take.
 *
 * No kernel computes anything. gpus.py mirrors the two structs, and reads and writes them.
 */
#include <stddef.h>

/* Totals over all of a process's GPUs. */
struct counts {
  long kernels;
  long products; /* Convolutions and matrix products, which go to cuDNN and cuBLAS. */
  long all_reduces;
  long flags_read; /* The conditions of branches and loops, for which the host has to wait. */
  long bytes_to_device;
  long bytes_to_host;
  long bytes_between_devices;
};

struct settings {
  double product_seconds; /* All other kernels take no time, so they hide no delay of the host. */
  double seconds_per_copied_byte;
  int flags_are_true; /* Whether a lone bool that a kernel should have set reads as true. */
  int nccl_result;    /* What an all-reduce returns. 0 is success. */
};

extern struct counts simulated_counts;
extern struct settings simulated_settings;

#define COUNT(field, amount) __atomic_fetch_add(&simulated_counts.field, amount, __ATOMIC_RELAXED)

/* A stream or an event: all that is known of either is when its work will be done. */
struct timeline;

struct timeline *new_timeline(void);
void add_work(void *stream, double seconds);
void wait_for_other(void *timeline, void *other);
void mark(void *event, void *stream);
int is_done(void *timeline);
void sleep_until_done(void *timeline);
void call_when_done(void *stream, void (*function)(void *), void *argument);

int gpu_count(void);
size_t gpu_bytes(void);
int current_gpu(void);
void *context_of(int gpu);
int gpu_attribute(int attribute);
void *new_handle(void);

#define MAX_GPUS 16
#define GPU_NAME "Simulated A100"
#define CUDA_RELEASE 12090

/* Defines an entry point that only hands out a handle, or a constant, through its first argument. */
#define GIVES_HANDLE(name) \
  int name(void **handle) { *handle = new_handle(); return 0; }
#define GIVES(name, type, value) \
  int name(type *result) { *result = (value); return 0; }
