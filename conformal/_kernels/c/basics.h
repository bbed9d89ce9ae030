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
#define INLINE static __forceinline
#define PREFETCH(address) (void)(address)
#else
#define INLINE static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch((const void *)(address))
#endif

INLINE int32_t bits_float(float x) { int32_t bits; memcpy(&bits, &x, 4); return bits; }
INLINE int64_t bits_double(double x) { int64_t bits; memcpy(&bits, &x, 8); return bits; }
INLINE float as_float(int32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
INLINE double as_double(int64_t bits) { double x; memcpy(&x, &bits, 8); return x; }

/* A probability as a whole number of steps of 2**-52. Sums of those are exact in any order. */
INLINE int64_t steps(double p) { return bits_double(p + 1) - bits_double(1); }
INLINE double from_steps(int64_t count) { return (double)count * 0x1p-52; }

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

/* See formulas.py. Step i writes value N_INPUTS + i, and the last one is the score. */
enum { CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, MINIMUM, LESS, AT_MOST, EQUAL, WHERE };
enum { MASS, RANK, P, TOP, U, N_INPUTS, MOST_STEPS = 64 };

typedef struct { uint16_t operation, a, b, c; double constant; } Step;
typedef struct { uint16_t operation, a, b, c, result; } Operation;

/* The constants are in place already, so only the other steps are listed. */
typedef struct {
    int n_steps;
    Operation steps[MOST_STEPS];
    double values[N_INPUTS + MOST_STEPS];
} Formula;

/* The classes that are more probable than some other. */
typedef struct { int64_t mass, count; } Above;

INLINE double score_of(Formula *formula, Above above, double p) {
    double *values = formula->values, last = 0;
    values[MASS] = from_steps(above.mass);
    values[RANK] = (double)(above.count + 1);
    values[P] = from_steps(steps(p));
    for (int i = 0; i < formula->n_steps; i++) {
        const int operation = formula->steps[i].operation;
        const double a = values[formula->steps[i].a], b = values[formula->steps[i].b];
        values[formula->steps[i].result] = last =
            operation == ADD        ? a + b
            : operation == MULTIPLY ? a * b
            : operation == SUBTRACT ? a - b
            : operation == MAXIMUM  ? (a > b || a != a ? a : b)
            : operation == WHERE    ? (a != 0 ? b : values[formula->steps[i].c])
            : operation == EQUAL    ? a == b
            : operation == DIVIDE   ? a / b
            : operation == MINIMUM  ? (a < b || a != a ? a : b)
            : operation == LESS     ? a < b
                                    : a <= b;
    }
    return last;
}

/* See softmax.py. Each x is at most zero. Every term of the series waits for the one before, so
 * several vectors go through it side by side. `n` is a constant, which keeps them in registers. */
enum { MOST_SIDE_BY_SIDE = 48 };

INLINE void portable_exp(double *restrict x, const int n) {
    static const double series[] = {1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320,
                                    1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1};
    double shifted[MOST_SIDE_BY_SIDE], r[MOST_SIDE_BY_SIDE], sum[MOST_SIDE_BY_SIDE];
    for (int i = 0; i < n; i++) {
        shifted[i] = x[i] * 0x1.71547652b82fep0 + 0x1.8p52;
        const double k = shifted[i] - 0x1.8p52;
        r[i] = x[i] - k * 0x1.62e42feep-1 - k * 0x1.a39ef35793c76p-33;
        sum[i] = 1.0 / 479001600;
    }
    for (int term = 0; term < 12; term++)
        for (int i = 0; i < n; i++) sum[i] = sum[i] * r[i] + series[term];
    for (int i = 0; i < n; i++) {
        const uint64_t bits = (uint64_t)bits_double(sum[i]) + ((uint64_t)bits_double(shifted[i]) << 52);
        x[i] = as_double((int64_t)bits & -(int64_t)(x[i] >= -708));
    }
}
