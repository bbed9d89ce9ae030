/* The work on one row. Included once for each float type `real`, whose bits are a `word`.
 *
 * Sums and maxima are taken on integers, which compilers vectorise and which are exact. */

#include "gather.h"

/* Flips the bits of a negative float, so that all are in order as integers. Its own inverse. */
INLINE word TYPED(ordered)(word bits) { return bits ^ (bits < 0 ? WORD_MAX : 0); }

/* One pass for the checks, the maximum and the hash. NaN ends up as the least or the top. */
INLINE Summary TYPED(summarise)(const real *restrict row, int n, bool with_hash) {
    word least = WORD_MAX, top = -WORD_MAX;
    uint32_t hash = 0;
    double total = 0;
    for (int start = 0; start < n; start += RUN) {
        const int stop = start + RUN < n ? start + RUN : n;
        uint32_t sum = 0;
        for (int byte = 0; byte < RUN * (int)sizeof(real); byte += 64)
            PREFETCH((uintptr_t)(row + start) + AHEAD + byte);
        for (int i = start; i < stop; i++) {
            const word key = TYPED(ordered)(TYPED(bits)(row[i]));
            least = key < least ? key : least;
            top = key > top ? key : top;
            if (with_hash) hash += hash_entry((float)row[i]);
            sum += (uint32_t)bits_float((float)row[i] + 1);
        }
        total += (sum - (uint32_t)(stop - start) * bits_float(1)) * 0x1p-23;
    }
    return (Summary){TYPED(as)(TYPED(ordered)(least)), TYPED(as)(TYPED(ordered)(top)), total, hash};
}

/* Writes the weights of a softmax, of which the largest is 1, and returns one over their sum. */
INLINE double TYPED(weigh)(const real *restrict row, int n, double top, double temperature,
                           double *restrict p, const int width) {
    if (temperature == 1)
        for (int i = 0; i < n; i++) p[i] = row[i] - top;
    else
        for (int i = 0; i < n; i++) p[i] = (row[i] - top) / temperature;
    int done = 0;
    for (; done + width <= n; done += width) portable_exp(p + done, width);
    for (; done + 8 <= n; done += 8) portable_exp(p + done, 8);
    for (; done < n; done++) portable_exp(p + done, 1);
    /* Each term holds the bits of the number that rounds it, so those are taken off first. */
    uint64_t coarse = (uint64_t)-n * bits_double(0x1.8p22), fine = (uint64_t)-n * bits_double(0x1.8p-8);
    for (int i = 0; i < n; i++) {
        const double shifted = p[i] + 0x1.8p22;
        coarse += (uint64_t)bits_double(shifted);
        fine += (uint64_t)bits_double(p[i] - (shifted - 0x1.8p22) + 0x1.8p-8);
    }
    return 1 / ((double)(int64_t)coarse * 0x1p-30 + (double)(int64_t)fine * 0x1p-60);
}

INLINE Above TYPED(above)(const real *restrict p, int n, real bound) {
    int64_t mass = 0;
    word count = 0;
    for (int i = 0; i < n; i++) {
        mass += steps(p[i] > bound ? p[i] : 0);
        count += p[i] > bound;
    }
    return (Above){mass, count};
}

/* Returns the least of the job's n candidates in [low, high] that passes, or else `cut`.
 *
 * A weighted quickselect whose pivots halve the range of bits. So no row takes more rounds than a
 * float has bits, and a tie goes in one. */
INLINE real TYPED(select)(Job *job, int n, word low, word high, double threshold, Above known,
                          real cut) {
    real *p = job->found;
    while (n > 0 && low <= high) {
        const word middle = low + (high - low) / 2;
        word bits = -1, n_more = 0;
        Above above = known;
        for (int i = 0; i < PADDED(n); i++) {
            const word own = TYPED(bits)(p[i]) & WORD_MAX, is_more = -(word)(own > middle);
            bits = (own | is_more) > bits ? own | is_more : bits;
            above.mass += steps(TYPED(as)(own & is_more));
            n_more -= is_more;
        }
        above.count += n_more;
        const real pivot = TYPED(as)(bits);
        if (bits < low) {
            low = middle + 1;
        } else if (score_of(&job->formula, above, pivot) <= threshold) {
            const int left = TYPED(gather)(job->level, p, n, 0, pivot, p);
            const int64_t tied = n - left - n_more;
            known = (Above){above.mass + tied * steps(pivot), above.count + tied};
            n = left, cut = pivot, high = bits - 1;
        } else {
            low = middle + 1;
            n = TYPED(gather)(job->level, p, n, TYPED(as)(low), INFINITY, p);
        }
    }
    return cut;
}

/* Returns the least probability in the set. Most sets end among the few classes well above the
 * tail's mean, so lower bands are looked at only if they must be. */
INLINE real TYPED(ranked_cut)(Job *job, const real *p, real top, double threshold) {
    Formula *formula = &job->formula;
    Above known = {0, 0};
    if (!(score_of(formula, known, top) <= threshold)) return INFINITY;
    /* A probability of zero gives the least that any later class could score. */
    if (score_of(formula, (Above){steps(top), 1}, 0) > threshold) return top;
    real high = INFINITY, low = 3 * (1 - top) / job->n_classes;
    for (int band = 0;; band++, high = low, low = band < 2 ? low / 4 : 0) {
        low = low < top ? low : top;
        const int n = TYPED(gather)(job->level, p, job->n_classes, low, high, job->found);
        const int64_t mass = TYPED(above)(job->found, PADDED(n), 0).mass;
        const Above all = {known.mass + mass, known.count + n};
        if (all.count == job->n_classes || score_of(formula, all, 0) > threshold)
            return TYPED(select)(job, n, TYPED(bits)(low), TYPED(bits)(band ? high : top),
                                 threshold, known, high);
        known = all;
    }
}

/* Returns the least p with 1 - p <= threshold, which rounding makes other than 1 - threshold. */
INLINE real TYPED(lac_cut)(double threshold) {
    word low = 0, high = TYPED(bits)(2);
    while (low < high) {
        const word middle = low + (high - low) / 2;
        if (1 - (double)TYPED(as)(middle) <= threshold) high = middle;
        else low = middle + 1;
    }
    return TYPED(as)(low);
}

/* Writes one row's score or set, from its probabilities. */
INLINE void TYPED(answer)(Job *job, Py_ssize_t at, const real *restrict p, real top) {
    const int n = job->n_classes;
    const bool is_ranked = job->formula.n_steps > 0;
    job->formula.values[TOP] = from_steps(steps(top));
    if (job->kind == SCORES) {
        const real own = p[job->labels[at]];
        const Above above = is_ranked && own < top ? TYPED(above)(p, n, own) : (Above){0, 0};
        ((double *)job->out)[at] =
            is_ranked ? score_of(&job->formula, above, own) : 1 - (double)own;
        return;
    }
    uint8_t *restrict mask = (uint8_t *)job->out + at * n;
    const double threshold = job->thresholds[job->threshold_by_row * at];
    if (is_ranked)
        job->cut = TYPED(ranked_cut)(job, p, top, threshold);
    else if (at == 0 || threshold != job->thresholds[job->threshold_by_row * (at - 1)])
        job->cut = TYPED(lac_cut)(threshold);
    const real cut = (real)job->cut;
    for (int i = 0; i < n; i++) mask[i] = p[i] >= cut;
    for (int i = 0; i < n && i < AHEAD; i += 64) PREFETCH((uintptr_t)(mask + n) + i);
}

/* A class whose logit is -inf has an infinite score. */
INLINE void TYPED(rule_out)(const Job *job, Py_ssize_t at, const real *restrict row) {
    const int n = job->n_classes;
    if (job->kind == SCORES) {
        if (row[job->labels[at]] == -INFINITY) ((double *)job->out)[at] = INFINITY;
    } else if (job->thresholds[job->threshold_by_row * at] < INFINITY) {
        uint8_t *restrict mask = (uint8_t *)job->out + at * n;
        for (int i = 0; i < n; i++) mask[i] &= row[i] > -INFINITY;
    }
}

/* Returns false at the first row that may be invalid. NumPy then judges it, and words the error. */
INLINE bool TYPED(work)(Job *job, const int width) {
    const int n = job->n_classes;
    for (Py_ssize_t at = 0; at < job->n_rows; at++) {
        const real *row = (const real *)job->rows + at * n;
        const Summary seen =
            job->noise ? TYPED(summarise)(row, n, false) : TYPED(summarise)(row, n, true);
        job->formula.values[U] =
            job->noise ? job->noise[job->noise_by_row * at] : uniform(seen.hash ^ job->key);
        if (job->kind == SCORES && (job->labels[at] < 0 || job->labels[at] >= n)) return false;
        if (job->temperature == 0) {
            if (!are_probabilities(seen, n)) return false;
            TYPED(answer)(job, at, row, (real)seen.top);
            continue;
        }
        if (isnan(seen.least) || !isfinite(seen.top)) return false;
        double *p = job->kind == SOFTMAX ? (double *)job->out + at * n : job->probabilities;
        const double top = TYPED(weigh)(row, n, seen.top, job->temperature, p, width);
        if (job->kind == SCORES && p[job->labels[at]] == 1)
            p[job->labels[at]] = top; /* the score of the top class looks at no other */
        else
            for (int i = 0; i < n; i++) p[i] *= top;
        if (job->kind == SOFTMAX) continue;
        answer_double(job, at, p, top);
        if (seen.least == -INFINITY) TYPED(rule_out)(job, at, row);
    }
    return true;
}
