/* Scores and sets of the ranked scores and LAC, a row at a time. compiled.py is its only caller. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "basics.h"

enum { SCORES, SETS, SOFTMAX };
enum { PORTABLE, AVX2, AVX512 };
enum { MOST_CLASSES = 1 << 21 }; /* beyond which sums on the grids could be inexact */

/* A row is read in runs, whose sums fit 32 bits, while later bytes are on their way. */
enum { RUN = 256, AHEAD = 4096, PADDING = 16 };
#define PADDED(n) (((n) + PADDING - 1) & -PADDING)

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define HAS_DISPATCH 1
#define WITH_AVX2 __attribute__((target("avx2,popcnt")))
#define WITH_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi2,popcnt")))
static uint8_t SET_BITS[256][8]; /* the places of each byte's ones */
#else
#include <fenv.h>
#define HAS_DISPATCH 0
#endif

typedef struct {
    int level, kind, n_classes;
    Py_ssize_t n_rows;
    bool is_double, noise_by_row, threshold_by_row;
    const void *rows;
    double temperature; /* 0 if the rows are probabilities */
    Formula formula; /* without steps for LAC */
    const double *noise; /* NULL to hash each row with the key */
    uint32_t key;
    const int64_t *labels;
    const double *thresholds;
    void *out, *found;
    double *probabilities, cut;
} Job;

typedef struct { double least, top, total; uint32_t hash; } Summary;

/* Stricter than checks.py, by more than the error of either sum. */
INLINE bool are_probabilities(Summary seen, int n) {
    const double tolerance = (n <= 100 ? 0.05 : 0.25) - 1e-3 - n * 0x1p-24;
    return seen.least >= 0 && seen.top <= 1 && fabs(seen.total - 1) < tolerance;
}

#define real double
#define word int64_t
#define WORD_MAX INT64_MAX
#define TYPED(name) name##_double
#define SIMD(name) name##_pd
#define SIMD_MASK(name) name##_pd_mask
#include "row.h"
#undef real
#undef word
#undef WORD_MAX
#undef TYPED
#undef SIMD
#undef SIMD_MASK

#define real float
#define word int32_t
#define WORD_MAX INT32_MAX
#define TYPED(name) name##_float
#define SIMD(name) name##_ps
#define SIMD_MASK(name) name##_ps_mask
#include "row.h"

/* `width` is how many numbers go through exp at once: as many as the registers hold. */
INLINE bool work(Job *job, const int width) {
    return job->is_double ? work_double(job, width) : work_float(job, width);
}
static bool work_portably(Job *job) { return work(job, 12); }

#if HAS_DISPATCH
WITH_AVX2 static bool work_avx2(Job *job) { return work(job, 24); }
WITH_AVX512 static bool work_avx512(Job *job) { return work(job, 48); }
static bool (*const WORKERS[])(Job *) = {work_portably, work_avx2, work_avx512};

static int best_level(void) {
    if (!__builtin_cpu_supports("avx2")) return PORTABLE;
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx512 ? AVX512 : AVX2;
}
#else
static bool (*const WORKERS[])(Job *) = {work_portably};
static int best_level(void) { return PORTABLE; }
#endif

/* A caller's mode, such as flushing subnormal numbers, would put floats in another order than their
 * bits. So the work is done in the default one, and the caller's is put back. */
static bool work_in_default_mode(Job *job) {
#if HAS_DISPATCH
    const unsigned mode = _mm_getcsr(); /* far quicker than fegetenv */
    _mm_setcsr(_MM_MASK_MASK);
    const bool is_done = WORKERS[job->level](job);
    _mm_setcsr(mode);
#else
    fenv_t mode;
    fegetenv(&mode);
    fesetenv(FE_DFL_ENV);
    const bool is_done = WORKERS[job->level](job);
    fesetenv(&mode);
#endif
    return is_done;
}

/* Each step may read only values that are there by then. */
static bool read_formula(Formula *formula, const Py_buffer *buffer) {
    if (buffer->len > MOST_STEPS * (Py_ssize_t)sizeof(Step)) return false;
    for (int i = 0; i < buffer->len / (Py_ssize_t)sizeof(Step); i++) {
        const uint16_t result = (uint16_t)(N_INPUTS + i);
        Step step;
        memcpy(&step, (const char *)buffer->buf + i * sizeof(Step), sizeof(Step));
        if (step.a >= result || step.b >= result || step.c >= result) return false;
        formula->values[result] = step.constant;
        if (step.operation != CONSTANT)
            formula->steps[formula->n_steps++] =
                (Operation){step.operation, step.a, step.b, step.c, result};
    }
    return true;
}

enum { ROWS, FORMULA, NOISE, TARGETS, OUT, N_BUFFERS };

/* Points the job at its buffers, if their sizes agree. */
static bool attach(Job *job, const Py_buffer *buffers) {
    const Py_ssize_t width = job->n_classes, row_bytes = width * (job->is_double ? 8 : 4);
    if (width < 1 || width > MOST_CLASSES || job->kind < SCORES || job->kind > SOFTMAX) return false;
    const Py_ssize_t n = job->n_rows = buffers[ROWS].len / row_bytes;
    const Py_ssize_t out_bytes[] = {[SCORES] = 8, [SETS] = width, [SOFTMAX] = 8 * width};
    if (buffers[OUT].len != n * out_bytes[job->kind]) return false;
    job->rows = buffers[ROWS].buf;
    job->out = buffers[OUT].buf;
    job->noise = buffers[NOISE].len >= 8 ? buffers[NOISE].buf : NULL;
    job->noise_by_row = buffers[NOISE].len == 8 * n;
    job->labels = buffers[TARGETS].buf;
    job->thresholds = buffers[TARGETS].buf;
    job->threshold_by_row = buffers[TARGETS].len == 8 * n;
    const bool has_targets = job->kind == SOFTMAX
        ? job->temperature != 0
        : job->threshold_by_row || (job->kind == SETS && buffers[TARGETS].len == 8);
    return has_targets && read_formula(&job->formula, &buffers[FORMULA]);
}

static PyObject *run(PyObject *module, PyObject *arguments) {
    Job job = {0};
    Py_buffer buffers[N_BUFFERS];
    PyObject *result = NULL;
    int is_double;
    if (!PyArg_ParseTuple(arguments, "iiipdIy*y*y*y*w*", &job.level, &job.kind, &job.n_classes,
                          &is_double, &job.temperature, &job.key, &buffers[FORMULA], &buffers[ROWS],
                          &buffers[NOISE], &buffers[TARGETS], &buffers[OUT]))
        return NULL;
    job.is_double = is_double;
    if (job.level < PORTABLE || job.level > best_level() || !attach(&job, buffers)) {
        PyErr_SetString(PyExc_ValueError, "The kernel's arguments do not fit each other.");
    } else if (!(job.probabilities = PyMem_Malloc(sizeof(double) * (2 * job.n_classes + PADDING)))) {
        PyErr_NoMemory();
    } else {
        bool is_done;
        job.found = job.probabilities + job.n_classes;
        Py_BEGIN_ALLOW_THREADS
        is_done = work_in_default_mode(&job);
        Py_END_ALLOW_THREADS
        PyMem_Free(job.probabilities);
        result = PyBool_FromLong(is_done);
    }
    for (int i = 0; i < N_BUFFERS; i++) PyBuffer_Release(&buffers[i]);
    return result;
}

#include "points.h"
#include "trees.h"

static PyObject *level_of_this_cpu(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(best_level());
}

static PyMethodDef FUNCTIONS[] = {
    {"run", run, METH_VARARGS, NULL},
    {"errors", errors, METH_VARARGS, NULL},
    {"ends", ends, METH_VARARGS, NULL},
    {"leaves", leaves, METH_VARARGS, NULL},
    {"best_level", level_of_this_cpu, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__native(void) {
#if HAS_DISPATCH
    for (int byte = 0; byte < 256; byte++)
        for (int place = 0, count = 0; place < 8; place++)
            if (byte >> place & 1) SET_BITS[byte][count++] = place;
#endif
    return PyModuleDef_Init(&MODULE);
}
