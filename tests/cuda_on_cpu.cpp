// Runs the CUDA source on the CPU, one warp at a time with a thread per lane, so its logic is tested without a GPU.
#include <atomic>
#include <barrier>
#include <bit>
#include <cmath>
#include <thread>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __expf expf
#define __uint_as_float std::bit_cast<float>
#define __float_as_uint std::bit_cast<unsigned>

struct Index {
    unsigned x;
};
static thread_local Index blockIdx, blockDim, threadIdx;
static float exchanged[LANES];
static std::barrier<> together(LANES);

static float __shfl_xor_sync(unsigned, float x, int step) {
    exchanged[threadIdx.x % LANES] = x;
    together.arrive_and_wait();
    const float other = exchanged[(threadIdx.x % LANES) ^ step];
    together.arrive_and_wait();
    return other;
}

static void atomicAdd(float* target, float x) { std::atomic_ref(*target) += x; }

#include "deformable_attention.cu"

template <typename... Parameters>
static void run(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, void** arguments) {
    std::vector<std::jthread> lanes;
    for (unsigned lane = 0; lane < LANES; lane++)
        lanes.emplace_back([=] {
            for (unsigned index = lane; index < blocks * threads; index += LANES) {
                blockIdx = {index / threads}, blockDim = {threads}, threadIdx = {index % threads};
                [&]<size_t... N>(std::index_sequence<N...>) {
                    kernel(*static_cast<Parameters*>(arguments[N])...);
                }(std::index_sequence_for<Parameters...>());
            }
        });
}

extern "C" void run_forward(unsigned blocks, unsigned threads, void** arguments) { run(forward, blocks, threads, arguments); }
extern "C" void run_backward(unsigned blocks, unsigned threads, void** arguments) { run(backward, blocks, threads, arguments); }
