// CUB behind a C interface. Each entry point comes with 32- and 64-bit item counts, because CUB
// tunes them apart. As in CUB, a call with no scratch only sets `scratch_bytes`.
#include <cstdint>
#include <cub/cub.cuh>
#include <cuda/functional>
#include <cuda/std/functional>

struct Job {
  void* scratch;
  size_t scratch_bytes;
  void* inputs[2];
  void* outputs[3];
  int64_t sizes[2];  // of the inputs, in elements
  int64_t output_size;  // of the first output
};

#define EXPORT extern "C" __attribute__((visibility("default")))
#define IN(i, T) static_cast<const T*>(job->inputs[i])
#define OUT(i, T) static_cast<T*>(job->outputs[i])
#define ENTRY(name, Count, function, ...)                           \
  EXPORT int name(Job* job) {                                       \
    Count count = job->sizes[0];                                    \
    return function(job->scratch, job->scratch_bytes, __VA_ARGS__); \
  }
#define BOTH(name, ...) ENTRY(name##_32, int32_t, __VA_ARGS__) ENTRY(name##_64, int64_t, __VA_ARGS__)

#define SUM(name, T) BOTH(sum_##name, cub::DeviceScan::InclusiveSum, IN(0, T), OUT(0, T), count)
SUM(int32, int32_t)
SUM(int64, int64_t)
SUM(float32, float)
SUM(float64, double)

// The initial value's type is what makes CUB accumulate in 64 bits.
#define WIDENING_SUM(name, T)                                                              \
  BOTH(widening_sum_##name, cub::DeviceScan::InclusiveScanInit, IN(0, T), OUT(0, int64_t), \
       cuda::std::plus<>{}, int64_t{0}, count)
WIDENING_SUM(int32, int32_t)
WIDENING_SUM(bool, uint8_t)

BOTH(maximum_float32, cub::DeviceScan::InclusiveScan, IN(0, float), OUT(0, float),
     cuda::maximum<>{}, count)
BOTH(xor_int32, cub::DeviceScan::InclusiveScan, IN(0, int32_t), OUT(0, int32_t),
     cuda::std::bit_xor<>{}, count)
BOTH(sum_by_key_float32, cub::DeviceScan::InclusiveSumByKey, IN(1, int32_t), IN(0, float),
     OUT(0, float), count)

#define SORT(name, T) BOTH(sort_##name, cub::DeviceRadixSort::SortKeys, IN(0, T), OUT(0, T), count)
SORT(uint8, uint8_t)
SORT(uint32, uint32_t)
SORT(float32, float)
SORT(uint64, uint64_t)
SORT(int64, int64_t)
SORT(float64, double)

BOTH(sort_pairs_uint32, cub::DeviceRadixSort::SortPairs, IN(0, uint32_t), OUT(0, uint32_t),
     IN(1, uint32_t), OUT(1, uint32_t), count)

// Here the type of the offsets decides, and the counts are always 64-bit.
ENTRY(sort_segments_uint32_32, int64_t, cub::DeviceSegmentedSort::SortKeys, IN(0, uint32_t),
      OUT(0, uint32_t), count, job->sizes[1] - 1, IN(1, int32_t), IN(1, int32_t) + 1)

// The last output of each of these is the number of results.
BOTH(compress_int32, cub::DeviceSelect::Flagged, IN(1, int32_t), IN(0, bool), OUT(0, int32_t),
     OUT(1, int64_t), count)
BOTH(run_lengths_int32, cub::DeviceRunLengthEncode::Encode, IN(0, int32_t), OUT(0, int32_t),
     OUT(1, int64_t), OUT(2, int64_t), count)
BOTH(reduce_by_key_float32, cub::DeviceReduce::ReduceByKey, IN(0, int32_t), OUT(0, int32_t),
     IN(1, float), OUT(1, float), OUT(2, int64_t), cuda::std::plus<>{}, count)

#if CUB_VERSION >= 300500
#include <cub/device/device_topk.cuh>
#include <cuda/iterator>

namespace ex = cuda::execution;

// It gives the keys in no set order, and breaks ties in no set way.
BOTH(topk_float32, cub::DeviceTopK::MaxPairs, IN(0, float), OUT(0, float),
     cuda::counting_iterator<int64_t>(0), OUT(1, int64_t), count, int32_t(job->output_size),
     ex::require(ex::determinism::not_guaranteed, ex::output_ordering::unsorted))

// This form allocates its own scratch, so the pool is first told to keep its memory.
EXPORT int repeatable_sum_float32_32(Job* job) {
  if (job->scratch) {
    return cub::DeviceScan::InclusiveSum(IN(0, float), OUT(0, float), int32_t(job->sizes[0]),
                                         ex::require(ex::determinism::run_to_run));
  }
  int device;
  cudaMemPool_t pool;
  uint64_t keep = UINT64_MAX;
  cudaGetDevice(&device);
  cudaDeviceGetDefaultMemPool(&pool, device);
  return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);
}
#endif

EXPORT int cub_version() { return CUB_VERSION; }
