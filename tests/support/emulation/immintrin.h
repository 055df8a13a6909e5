/* Stands in for the compiler's header, so that the AVX-512 paths can be tested on any x86 CPU.
 * Each intrinsic that the core uses is spelled out lane by lane. */
#include_next <immintrin.h>
#include <math.h>

#define EACH_LANE(type, value) \
    ({ type result; for (int i = 0; i < 16; i++) result[i] = (value); result; })

typedef int32_t EmulatedInts __attribute__((vector_size(64)));
typedef int16_t EmulatedShorts __attribute__((vector_size(64)));
typedef int8_t EmulatedBytes __attribute__((vector_size(64)));
typedef int8_t EmulatedQuarter __attribute__((vector_size(16)));

static inline float emulated_bf16(int16_t bits) {
    union { uint32_t bits; float value; } x = {(uint32_t)(uint16_t)bits << 16};
    return x.value;
}

#define _mm512_set1_ps(x) EACH_LANE(__m512, x)
#define _mm512_set1_epi32(x) EACH_LANE(EmulatedInts, x)
#define _mm512_fmadd_ps(a, b, c) EACH_LANE(__m512, fmaf(a[i], b[i], c[i]))
#define _mm512_max_ps(a, b) EACH_LANE(__m512, a[i] > b[i] ? a[i] : b[i])
#define _mm512_cvtps_epi32(x) EACH_LANE(EmulatedInts, _mm_cvtss_si32(_mm_set_ss(x[i])))
#define _mm512_cvtepi32_epi8(x) ((__m128i)__builtin_convertvector((EmulatedInts)x, EmulatedQuarter))

#define _mm512_broadcast_i32x4(x) ({ __v4si four = (__v4si)x; (__m512i)EACH_LANE(EmulatedInts, four[i % 4]); })
/* Each quarter looks up in its own. No index here has its top bit set. */
#define _mm512_shuffle_epi8(table, indices)                                                       \
    ({ EmulatedBytes found;                                                                       \
       for (int i = 0; i < 64; i++)                                                               \
           found[i] = ((EmulatedBytes)table)[i / 16 * 16 + (((EmulatedBytes)indices)[i] & 15)];   \
       found; })

/* The first side's bytes are unsigned. The sum wraps around. */
#define BYTES(a, b, n) ((uint8_t)((EmulatedBytes)a)[4 * i + n] * ((EmulatedBytes)b)[4 * i + n])
#define _mm512_dpbusd_epi32(sum, a, b) \
    EACH_LANE(EmulatedInts, (uint32_t)((EmulatedInts)sum)[i] + BYTES(a, b, 0) + BYTES(a, b, 1) + BYTES(a, b, 2) + BYTES(a, b, 3))

#define SHORT(x, n) ((EmulatedShorts)x)[2 * i + n]
#define _mm512_dpwssd_epi32(sum, a, b) \
    EACH_LANE(EmulatedInts, ((EmulatedInts)sum)[i] + SHORT(a, 0) * SHORT(b, 0) + SHORT(a, 1) * SHORT(b, 1))
/* The second of each pair goes first, as in the instruction. */
#define _mm512_dpbf16_ps(sum, a, b)                                                  \
    EACH_LANE(__m512, fmaf(emulated_bf16(SHORT(a, 0)), emulated_bf16(SHORT(b, 0)),   \
                           fmaf(emulated_bf16(SHORT(a, 1)), emulated_bf16(SHORT(b, 1)), sum[i])))
