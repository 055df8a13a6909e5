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

#define _mm512_set1_ps(x) EACH_LANE(__m512, x)
#define _mm512_set1_epi32(x) EACH_LANE(EmulatedInts, x)
#define _mm512_max_ps(a, b) EACH_LANE(__m512, a[i] > b[i] ? a[i] : b[i])
#define _mm512_cvtps_epi32(x) EACH_LANE(EmulatedInts, _mm_cvtss_si32(_mm_set_ss(x[i])))
#define _mm512_cvtepi32_epi8(x) ((__m128i)__builtin_convertvector((EmulatedInts)x, EmulatedQuarter))

#define _mm512_broadcast_i32x4(x) ({ __v4si four = (__v4si)x; (__m512i)EACH_LANE(EmulatedInts, four[i % 4]); })

/* The rest fill the inner loops. Inlined under the sanitizers, they would take minutes to compile.
 * They touch none of the core's memory, and only a sum that must not overflow needs checking. */
#define CHECKED static __attribute__((noinline, unused, no_sanitize("address", "bounds", "object-size")))
#define UNCHECKED static __attribute__((noinline, unused, no_sanitize("address", "undefined")))

UNCHECKED __m512 emulated_fmadd(__m512 a, __m512 b, __m512 c) {
    return EACH_LANE(__m512, fmaf(a[i], b[i], c[i]));
}
#define _mm512_fmadd_ps(a, b, c) emulated_fmadd(a, b, c)

/* Each quarter looks up in its own. No index here has its top bit set. */
UNCHECKED EmulatedBytes emulated_shuffle(EmulatedBytes table, EmulatedBytes indices) {
    EmulatedBytes found;
    for (int i = 0; i < 64; i++) found[i] = table[i / 16 * 16 + (indices[i] & 15)];
    return found;
}
#define _mm512_shuffle_epi8(table, indices) emulated_shuffle((EmulatedBytes)(table), (EmulatedBytes)(indices))

/* The first side's bytes are unsigned. The sum wraps around. */
#define BYTES(n) ((uint8_t)a[4 * i + n] * b[4 * i + n])
UNCHECKED EmulatedInts emulated_dpbusd(EmulatedInts sum, EmulatedBytes a, EmulatedBytes b) {
    return EACH_LANE(EmulatedInts, (uint32_t)sum[i] + BYTES(0) + BYTES(1) + BYTES(2) + BYTES(3));
}
#define _mm512_dpbusd_epi32(sum, a, b) emulated_dpbusd((EmulatedInts)(sum), (EmulatedBytes)(a), (EmulatedBytes)(b))

CHECKED EmulatedInts emulated_dpwssd(EmulatedInts sum, EmulatedShorts a, EmulatedShorts b) {
    return EACH_LANE(EmulatedInts, sum[i] + a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1]);
}
#define _mm512_dpwssd_epi32(sum, a, b) emulated_dpwssd((EmulatedInts)(sum), (EmulatedShorts)(a), (EmulatedShorts)(b))

#define WIDENED(half) ((union { uint32_t bits; float value; }){(uint32_t)(uint16_t)half << 16}.value)
/* The second of each pair goes first, as in the instruction. */
UNCHECKED __m512 emulated_dpbf16(__m512 sum, EmulatedShorts a, EmulatedShorts b) {
    return EACH_LANE(__m512, fmaf(WIDENED(a[2 * i]), WIDENED(b[2 * i]),
                                  fmaf(WIDENED(a[2 * i + 1]), WIDENED(b[2 * i + 1]), sum[i])));
}
#define _mm512_dpbf16_ps(sum, a, b) emulated_dpbf16(sum, (EmulatedShorts)(a), (EmulatedShorts)(b))
