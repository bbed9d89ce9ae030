/* Finds the leaf of each row in each tree. See trees.py for the arrays. */

typedef struct {
    const int32_t *features, *children;
    const double *numbers;
    const uint8_t *gaps_go_right;
    Py_ssize_t n_nodes, width;
} Trees;

/* Each step waits for memory, so several rows go down a tree side by side. */
enum { ROWS_TOGETHER = 8 };

/* A node that points nowhere, or backwards, is a leaf. So no damaged array can lead astray. */
INLINE void descend(const Trees *trees, int32_t root, const double *rows, const int n_rows,
                    int32_t *restrict leaves) {
    int32_t at[ROWS_TOGETHER];
    for (int row = 0; row < n_rows; row++) at[row] = root;
    for (int moved = 1; moved;) {
        moved = 0;
        for (int row = 0; row < n_rows; row++) {
            const int32_t node = at[row];
            const uint32_t feature = (uint32_t)trees->features[node];
            const double x = rows[row * trees->width + (feature < trees->width ? feature : 0)];
            const int side = (x > trees->numbers[node]) | ((x != x) & (trees->gaps_go_right[node] != 0));
            const int32_t next = trees->children[2 * (Py_ssize_t)node + side];
            const int goes_on = (next > node) & (next < trees->n_nodes);
            at[row] = goes_on ? next : node;
            moved |= goes_on;
        }
    }
    for (int row = 0; row < n_rows; row++) leaves[row] = at[row];
}

static bool find_leaves(const Trees *trees, const int32_t *roots, Py_ssize_t n_trees,
                        const double *rows, Py_ssize_t n_rows, int32_t *leaves) {
    for (Py_ssize_t tree = 0; tree < n_trees; tree++, leaves += n_rows) {
        if (roots[tree] < 0 || roots[tree] >= trees->n_nodes) return false;
        Py_ssize_t row = 0;
        for (; row + ROWS_TOGETHER <= n_rows; row += ROWS_TOGETHER)
            descend(trees, roots[tree], rows + row * trees->width, ROWS_TOGETHER, leaves + row);
        for (; row < n_rows; row++)
            descend(trees, roots[tree], rows + row * trees->width, 1, leaves + row);
    }
    return true;
}

static PyObject *leaves(PyObject *module, PyObject *arguments) {
    enum { FEATURES, NUMBERS, CHILDREN, GAPS, ROOTS, TABLE, LEAVES, COUNT };
    Py_buffer b[COUNT];
    Py_ssize_t width;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*y*w*n", &b[FEATURES], &b[NUMBERS], &b[CHILDREN],
                          &b[GAPS], &b[ROOTS], &b[TABLE], &b[LEAVES], &width))
        return NULL;
    const Py_ssize_t n_nodes = b[GAPS].len, n_trees = b[ROOTS].len / 4;
    const Py_ssize_t n_rows = width > 0 ? b[TABLE].len / 8 / width : 0;
    const Trees trees = {b[FEATURES].buf, b[CHILDREN].buf, b[NUMBERS].buf, b[GAPS].buf, n_nodes, width};
    bool is_done = b[FEATURES].len == 4 * n_nodes && b[NUMBERS].len == 8 * n_nodes &&
                   b[CHILDREN].len == 8 * n_nodes && b[LEAVES].len == 4 * n_trees * n_rows;
    Py_BEGIN_ALLOW_THREADS
    is_done = is_done && find_leaves(&trees, b[ROOTS].buf, n_trees, b[TABLE].buf, n_rows, b[LEAVES].buf);
    Py_END_ALLOW_THREADS
    for (int i = 0; i < COUNT; i++) PyBuffer_Release(&b[i]);
    return PyBool_FromLong(is_done);
}
