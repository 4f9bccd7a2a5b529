// Multi-scale deformable attention; deformable_attention.py gives the tensors' layout.
//
// NVRTC compiles this once per layout, so every loop has a fixed length. It defines:
//   SCALAR (Single, Half or Brain), HEADS, CHANNELS, LEVELS, POINTS
//   LANE_CHANNELS   channels that one thread owns: 16 bytes' worth where CHANNELS allows
//   LANES           threads per head: CHANNELS / LANE_CHANNELS, rounded up to a power of two, at most 32
// It includes no header, so it needs no CUDA toolkit.

struct Single {
    float bits;
    __device__ float get() const { return bits; }
    __device__ void set(float x) { bits = x; }
};

struct Half {
    unsigned short bits;
#ifdef __CUDA_ARCH__
    __device__ float get() const {
        float x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
    __device__ void set(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
#else  // the tests also run this file on the CPU
    float get() const { return __builtin_bit_cast(_Float16, bits); }
    void set(float x) { bits = __builtin_bit_cast(unsigned short, _Float16(x)); }
#endif
};

struct Brain {
    unsigned short bits;
    __device__ float get() const { return __uint_as_float(unsigned(bits) << 16); }
    __device__ void set(float x) {
        const unsigned word = __float_as_uint(x);
        bits = x == x ? (word + 0x7fff + (word >> 16 & 1)) >> 16 : 0x7fc0;
    }
};

template <int COUNT>
struct alignas(sizeof(SCALAR) * COUNT) Pack {
    SCALAR item[COUNT];
};
using Lane = Pack<LANE_CHANNELS>;
using Offset = Pack<2>;

struct alignas(16) Anchor {
    float x, y, unit_x, unit_y;
};

struct Layout {
    long long rows;  // batch * queries * HEADS
    int queries, cells;
    int height[LEVELS], width[LEVELS], start[LEVELS];
};

constexpr int SAMPLES = LEVELS * POINTS;
constexpr int USED_LANES = CHANNELS / LANE_CHANNELS;
constexpr int CELL_PITCH = HEADS * USED_LANES;

// Which head of which query this thread works on. Spare threads repeat the last one's reads and write nothing.
struct Thread {
    long long row, query, first_lane;
    int lane;
    bool live;

    __device__ Thread(const Layout& layout) {
        const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
        row = index / LANES;
        lane = index % LANES;
        live = row < layout.rows && lane < USED_LANES;
        row = row < layout.rows ? row : layout.rows - 1;
        lane = lane < USED_LANES ? lane : USED_LANES - 1;
        query = row / HEADS;
        first_lane = (query / layout.queries * layout.cells * HEADS + row % HEADS) * USED_LANES + lane;
    }
};

// The four cells round a sample. Those beyond the border are read from inside it and masked, so nothing branches.
struct Corners {
    int cell[4];
    float inside[4], right, down;

    __device__ Corners(const Layout& layout, int level, Anchor anchor, Offset offset) {
        const int width = layout.width[level], height = layout.height[level];
        const float x = fminf(fmaxf(anchor.x + offset.item[0].get() * anchor.unit_x, -2.f), width + 1.f);
        const float y = fminf(fmaxf(anchor.y + offset.item[1].get() * anchor.unit_y, -2.f), height + 1.f);
        const float left = floorf(x), top = floorf(y);
        right = x - left;
        down = y - top;
#pragma unroll
        for (int corner = 0; corner < 4; corner++) {
            const int column = int(left) + corner % 2, row = int(top) + corner / 2;
            const bool within = unsigned(column) < unsigned(width) && unsigned(row) < unsigned(height);
            inside[corner] = within;
            cell[corner] = (layout.start[level] + (within ? row * width + column : 0)) * CELL_PITCH;
        }
    }

    __device__ float share(int corner) const {
        return inside[corner] * (corner % 2 ? right : 1 - right) * (corner / 2 ? down : 1 - down);
    }
};

__device__ inline void softmax(const SCALAR* logits, float (&attention)[SAMPLES]) {
    float top = logits[0].get(), sum = 0;
#pragma unroll
    for (int sample = 0; sample < SAMPLES; sample++) top = fmaxf(top, attention[sample] = logits[sample].get());
#pragma unroll
    for (int sample = 0; sample < SAMPLES; sample++) sum += attention[sample] = __expf(attention[sample] - top);
    const float scale = 1 / sum;
#pragma unroll
    for (int sample = 0; sample < SAMPLES; sample++) attention[sample] *= scale;
}

__device__ inline float sum_over_lanes(float x) {
#pragma unroll
    for (int step = LANES / 2; step; step /= 2) x += __shfl_xor_sync(0xffffffff, x, step);
    return x;
}

__device__ inline void add_scaled(float* target, const float (&values)[LANE_CHANNELS], float scale) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && LANE_CHANNELS % 4 == 0
#pragma unroll
    for (int c = 0; c < LANE_CHANNELS; c += 4)
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(target + c)),
                     "f"(scale * values[c]), "f"(scale * values[c + 1]), "f"(scale * values[c + 2]),
                     "f"(scale * values[c + 3]));
#else
#pragma unroll
    for (int c = 0; c < LANE_CHANNELS; c++) atomicAdd(target + c, scale * values[c]);
#endif
}

extern "C" __global__ void forward(const Layout layout, const Lane* __restrict__ value,
                                   const Anchor* __restrict__ anchors, const Offset* __restrict__ offsets,
                                   const SCALAR* __restrict__ logits, Lane* __restrict__ result) {
    const Thread thread(layout);
    if (!thread.live) return;
    float attention[SAMPLES], sum[LANE_CHANNELS] = {};
    softmax(logits + thread.row * SAMPLES, attention);
    value += thread.first_lane;
#pragma unroll
    for (int sample = 0; sample < SAMPLES; sample++) {
        const int level = sample / POINTS;
        const Corners corners(layout, level, anchors[thread.query * LEVELS + level],
                              offsets[thread.row * SAMPLES + sample]);
#pragma unroll
        for (int corner = 0; corner < 4; corner++) {
            const Lane lane = value[corners.cell[corner]];
            const float weight = attention[sample] * corners.share(corner);
#pragma unroll
            for (int c = 0; c < LANE_CHANNELS; c++) sum[c] += weight * lane.item[c].get();
        }
    }
    Lane packed;
#pragma unroll
    for (int c = 0; c < LANE_CHANNELS; c++) packed.item[c].set(sum[c]);
    result[thread.row * USED_LANES + thread.lane] = packed;
}

extern "C" __global__ void backward(const Layout layout, const Lane* __restrict__ value,
                                    const Anchor* __restrict__ anchors, const Offset* __restrict__ offsets,
                                    const SCALAR* __restrict__ logits, const Lane* __restrict__ upstream,
                                    float* __restrict__ to_value, Offset* __restrict__ to_offsets,
                                    SCALAR* __restrict__ to_logits) {
    const Thread thread(layout);
    const bool writes = thread.live && thread.lane == 0;
    float attention[SAMPLES], to_attention[SAMPLES], gradient[LANE_CHANNELS], expected = 0;
    softmax(logits + thread.row * SAMPLES, attention);
    const Lane packed = upstream[thread.row * USED_LANES + thread.lane];
#pragma unroll
    for (int c = 0; c < LANE_CHANNELS; c++) gradient[c] = thread.live ? packed.item[c].get() : 0;
    value += thread.first_lane;
    to_value += thread.first_lane * LANE_CHANNELS;
#pragma unroll
    for (int sample = 0; sample < SAMPLES; sample++) {
        const int level = sample / POINTS;
        const Anchor anchor = anchors[thread.query * LEVELS + level];
        const Corners corners(layout, level, anchor, offsets[thread.row * SAMPLES + sample]);
        float dot[4] = {};
#pragma unroll
        for (int corner = 0; corner < 4; corner++) {
            const Lane lane = value[corners.cell[corner]];
#pragma unroll
            for (int c = 0; c < LANE_CHANNELS; c++) dot[corner] += gradient[c] * lane.item[c].get();
            dot[corner] = sum_over_lanes(dot[corner] * corners.inside[corner]);
            if (thread.live && corners.inside[corner])
                add_scaled(to_value + (long long)corners.cell[corner] * LANE_CHANNELS, gradient,
                           attention[sample] * corners.share(corner));
        }
        const float upper = dot[0] + corners.right * (dot[1] - dot[0]);
        const float lower = dot[2] + corners.right * (dot[3] - dot[2]);
        const float across = (1 - corners.down) * (dot[1] - dot[0]) + corners.down * (dot[3] - dot[2]);
        to_attention[sample] = upper + corners.down * (lower - upper);
        expected += attention[sample] * to_attention[sample];
        Offset moved;
        moved.item[0].set(attention[sample] * across * anchor.unit_x);
        moved.item[1].set(attention[sample] * (lower - upper) * anchor.unit_y);
        if (writes) to_offsets[thread.row * SAMPLES + sample] = moved;
    }
    if (!writes) return;
#pragma unroll
    for (int sample = 0; sample < SAMPLES; sample++)
        to_logits[thread.row * SAMPLES + sample].set(attention[sample] * (to_attention[sample] - expected));
}
