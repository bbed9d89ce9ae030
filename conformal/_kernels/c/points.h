/* Absolute errors and their intervals, each in one pass with the check for NaN and infinity. */

INLINE uint64_t unless_finite(double x) { return (uint64_t)bits_double(x - x) << 1; }

/* A difference that overflows is declined too, and NumPy then judges it. */
static bool absolute_errors(const double *restrict y_pred, const double *restrict y_true,
                            double *restrict out, Py_ssize_t n) {
    uint64_t faults = 0;
    for (Py_ssize_t i = 0; i < n; i++) {
        out[i] = fabs(y_true[i] - y_pred[i]);
        faults |= unless_finite(out[i]);
    }
    return !faults;
}

static bool ends_around(const double *restrict y_pred, double reach, double *restrict lower,
                        double *restrict upper, Py_ssize_t n) {
    uint64_t faults = 0;
    for (Py_ssize_t i = 0; i < n; i++) {
        lower[i] = y_pred[i] - reach;
        upper[i] = y_pred[i] + reach;
        faults |= unless_finite(y_pred[i]);
    }
    return !faults;
}

/* Both take three arrays of doubles of one length, of which the first is only read. */
static PyObject *on_points(PyObject *arguments, bool gives_ends) {
    Py_buffer a, b, c;
    double reach = 0;
    if (!PyArg_ParseTuple(arguments, gives_ends ? "y*w*w*d" : "y*y*w*", &a, &b, &c, &reach))
        return NULL;
    bool is_done = false;
    Py_BEGIN_ALLOW_THREADS
    if (a.len == b.len && a.len == c.len)
        is_done = gives_ends ? ends_around(a.buf, reach, b.buf, c.buf, a.len / 8)
                             : absolute_errors(a.buf, b.buf, c.buf, a.len / 8);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&a), PyBuffer_Release(&b), PyBuffer_Release(&c);
    return PyBool_FromLong(is_done);
}

static PyObject *errors(PyObject *module, PyObject *arguments) { return on_points(arguments, false); }
static PyObject *ends(PyObject *module, PyObject *arguments) { return on_points(arguments, true); }
