/* Bits, the grid, noise and formulas: each is the twin of a few lines of NumPy, to the last bit. */

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || FLT_EVAL_METHOD == 2 || PY_BIG_ENDIAN
#error "The kernel needs strict IEEE arithmetic and little-endian words. NumPy will do the work."
#endif

/* Everything is inlined into one function for each instruction set, and vectorised there. */
#ifdef _MSC_VER
#include <intrin.h>
#define INLINE static __forceinline
#define PREFETCH(address) (void)(address)
INLINE int lowest_bit(uint64_t word) { unsigned long at; _BitScanForward64(&at, word); return at; }
#else
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
INLINE int lowest_bit(uint64_t word) { return __builtin_ctzll(word); }
#endif

INLINE int32_t bits_float(float x) { int32_t bits; memcpy(&bits, &x, 4); return bits; }
INLINE int64_t bits_double(double x) { int64_t bits; memcpy(&bits, &x, 8); return bits; }
INLINE float as_float(int32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
INLINE double as_double(int64_t bits) { double x; memcpy(&x, &bits, 8); return x; }

/* A probability as a whole number of steps of 2**-52. Sums of those are exact in any order. */
INLINE int64_t steps(double p) { return bits_double(p + 1) - bits_double(1); }
INLINE double from_steps(int64_t count) { return (double)count * 0x1p-52; }

/* One bit for each of 64 bytes that are 0 or 1. */
INLINE uint64_t packed(const uint8_t *flags) {
    uint64_t all = 0, word;
    for (int at = 0; at < 64; at += 8) {
        memcpy(&word, flags + at, 8);
        all |= (word * 0x0102040810204080 >> 56) << at;
    }
    return all;
}

/* See noise.py. */
INLINE uint32_t hash_entry(float x) {
    uint32_t bits = (uint32_t)bits_float(x), mixed = bits ^ bits >> 16;
    return mixed * mixed;
}

INLINE double uniform(uint32_t word) {
    word = (word ^ word >> 16) * 0x85EBCA6B;
    word = (word ^ word >> 13) * 0xC2B2AE35;
    return ((word ^ word >> 16) >> 8) * 0x1p-24;
}

/* See formulas.py. Each step appends a value to the five that a score starts from. */
enum { CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, LESS, AT_MOST, EQUAL, WHERE };
enum { N_INPUTS = 5, MOST_STEPS = 64 };

typedef struct { uint16_t operation, a, b, c; double constant; } Step;

/* A formula, with what is the same for all the classes of a row. */
typedef struct { const Step *steps; int n_steps; double top, u; } Scorer;

/* The classes that are more probable than some other. */
typedef struct { int64_t mass, count; } Above;

INLINE double score_of(const Scorer *scorer, Above above, double p) {
    double values[N_INPUTS + MOST_STEPS], *next = values + N_INPUTS;
    values[0] = from_steps(above.mass);
    values[1] = (double)(above.count + 1);
    values[2] = from_steps(steps(p));
    values[3] = from_steps(steps(scorer->top));
    values[4] = scorer->u;
    for (const Step *step = scorer->steps; step < scorer->steps + scorer->n_steps; step++, next++) {
        double a = values[step->a], b = values[step->b];
        switch (step->operation) {
        case ADD: *next = a + b; break;
        case SUBTRACT: *next = a - b; break;
        case MULTIPLY: *next = a * b; break;
        case DIVIDE: *next = a / b; break;
        case MAXIMUM: *next = a > b || a != a ? a : b; break;
        case MINIMUM: *next = a < b || a != a ? a : b; break;
        case LESS: *next = a < b; break;
        case AT_MOST: *next = a <= b; break;
        case EQUAL: *next = a == b; break;
        case WHERE: *next = a != 0 ? b : values[step->c]; break;
        default: *next = step->constant;
        }
    }
    return next[-1];
}

/* See softmax.py. x is at most zero. */
INLINE double portable_exp(double x) {
    const double shifted = x * 0x1.71547652b82fep0 + 0x1.8p52, k = shifted - 0x1.8p52;
    const double r = x - k * 0x1.62e42feep-1 - k * 0x1.a39ef35793c76p-33;
    double sum = 1.0 / 479001600;
    sum = (((sum * r + 1.0 / 39916800) * r + 1.0 / 3628800) * r + 1.0 / 362880) * r + 1.0 / 40320;
    sum = (((sum * r + 1.0 / 5040) * r + 1.0 / 720) * r + 1.0 / 120) * r + 1.0 / 24;
    sum = (((sum * r + 1.0 / 6) * r + 1.0 / 2) * r + 1) * r + 1;
    uint64_t bits = (uint64_t)bits_double(sum) + ((uint64_t)bits_double(shifted) << 52);
    return as_double((int64_t)bits & -(int64_t)(x >= -708));
}
