/* Copies out the entries in [low, high), and returns their number. Compilers cannot vectorise this,
 * so it is the one loop that is written for each instruction set. `found` may be `p` itself, and
 * needs room for a vector beyond the last entry. */

INLINE int TYPED(gather_rest)(const real *p, int i, int n, real low, real high, real *found, int count) {
    for (; i < n; i++) {
        const real x = found[count] = p[i];
        count += (x >= low) & (x < high);
    }
    return count;
}

#if HAS_DISPATCH
WITH_AVX2 static int TYPED(gather_avx2)(const real *p, int n, real low, real high, real *found) {
    enum { WIDTH = 32 / sizeof(real) };
    int count = 0, i = 0;
    for (; i + WIDTH <= n; i += WIDTH) {
        const __typeof__(SIMD(_mm256_setzero)()) x = SIMD(_mm256_loadu)(p + i);
        const int inside = _mm256_movemask_ps((__m256)SIMD(_mm256_and)(
            SIMD(_mm256_cmp)(x, SIMD(_mm256_set1)(low), _CMP_GE_OQ),
            SIMD(_mm256_cmp)(x, SIMD(_mm256_set1)(high), _CMP_LT_OQ)));
        const __m256i order = _mm256_cvtepu8_epi32(_mm_loadu_si64(SET_BITS[inside]));
        _mm256_storeu_ps((float *)(found + count), _mm256_permutevar8x32_ps((__m256)x, order));
        count += (unsigned)__builtin_popcount(inside) / (8 / WIDTH);
    }
    return TYPED(gather_rest)(p, i, n, low, high, found, count);
}

WITH_AVX512 static int TYPED(gather_avx512)(const real *p, int n, real low, real high, real *found) {
    enum { WIDTH = 64 / sizeof(real) };
    int count = 0;
    for (int i = 0; i < n; i += WIDTH) {
        __mmask16 inside = _bzhi_u32(0xFFFF, n - i < WIDTH ? n - i : WIDTH);
        const __typeof__(SIMD(_mm512_setzero)()) x = SIMD(_mm512_maskz_loadu)(inside, p + i);
        inside = SIMD_MASK(_mm512_mask_cmp)(inside, x, SIMD(_mm512_set1)(low), _CMP_GE_OQ);
        inside = SIMD_MASK(_mm512_mask_cmp)(inside, x, SIMD(_mm512_set1)(high), _CMP_LT_OQ);
        SIMD(_mm512_storeu)(found + count, SIMD(_mm512_maskz_compress)(inside, x));
        count += __builtin_popcount(inside);
    }
    return count;
}
#endif

/* Zeros follow the entries, so that loops over them need no remainder. */
INLINE int TYPED(gather)(int level, const real *p, int n, real low, real high, real *found) {
    const int count =
#if HAS_DISPATCH
        level == AVX512 ? TYPED(gather_avx512)(p, n, low, high, found) :
        level == AVX2 ? TYPED(gather_avx2)(p, n, low, high, found) :
#endif
        TYPED(gather_rest)(p, 0, n, low, high, found, 0);
    memset(found + count, 0, PADDING * sizeof(real));
    return count;
}
