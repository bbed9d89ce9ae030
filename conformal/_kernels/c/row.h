/* The work on one row. Included once for each float type `real`, whose bits are a `word`.
 *
 * Sums and maxima are taken on integers, which compilers vectorise and which are exact. */

/* Flips the bits of a negative float, so that all are in order as integers. Its own inverse. */
INLINE word TYPED(ordered)(word bits) { return bits ^ (bits < 0 ? WORD_MAX : 0); }

/* One pass for the checks, the maximum and the hash. NaN ends up as the least or the top. */
INLINE Summary TYPED(summarise)(const real *restrict row, int n) {
    word least = WORD_MAX, top = -WORD_MAX;
    uint32_t hash = 0;
    uint64_t sum = 0;
    for (int i = 0; i < n; i++) {
        word key = TYPED(ordered)(TYPED(bits)(row[i]));
        least = key < least ? key : least;
        top = key > top ? key : top;
        hash += hash_entry((float)row[i]);
        sum += (uint32_t)bits_float((float)row[i] + 1);
    }
    double total = (double)(int64_t)(sum - (uint64_t)n * bits_float(1)) * 0x1p-23;
    return (Summary){TYPED(as)(TYPED(ordered)(least)), TYPED(as)(TYPED(ordered)(top)), total, hash};
}

/* Writes the probabilities, and returns the largest. */
INLINE double TYPED(softmax)(const real *restrict row, int n, double top, double temperature,
                             double *restrict p) {
    if (temperature == 1)
        for (int i = 0; i < n; i++) p[i] = row[i] - top;
    else
        for (int i = 0; i < n; i++) p[i] = (row[i] - top) / temperature;
    int64_t coarse = 0, fine = 0;
    for (int i = 0; i < n; i++) {
        const double weight = p[i] = portable_exp(p[i]), shifted = weight + 0x1.8p22;
        coarse += bits_double(shifted) - bits_double(0x1.8p22);
        fine += bits_double(weight - (shifted - 0x1.8p22) + 0x1.8p-8) - bits_double(0x1.8p-8);
    }
    const double scale = 1 / ((double)coarse * 0x1p-30 + (double)fine * 0x1p-60);
    for (int i = 0; i < n; i++) p[i] *= scale;
    return scale;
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

/* Copies out the entries in [low, high), and returns their number. Overwrites `flags`. */
INLINE int TYPED(gather)(const real *restrict p, int n, real low, real high,
                         uint8_t *restrict flags, real *restrict found) {
    int count = 0, i = 0;
    for (int j = 0; j < n; j++) flags[j] = (p[j] >= low) & (p[j] < high);
    for (; i + 64 <= n; i += 64)
        for (uint64_t left = packed(flags + i); left; left &= left - 1)
            found[count++] = p[i + lowest_bit(left)];
    for (; i < n; i++) {
        found[count] = p[i];
        count += flags[i];
    }
    return count;
}

/* Returns the least of some candidates in [low, high] that passes, or else `cut`.
 *
 * A weighted quickselect whose pivots halve the range of bits. So no row takes more rounds than a
 * float has bits, and a tie goes in one. */
INLINE real TYPED(select)(real *restrict p, int n, word low, word high, const Scorer *scorer,
                          double threshold, Above known, real cut) {
    while (n > 0) {
        const word middle = low + (high - low) / 2;
        word bits = -1;
        for (int i = 0; i < n; i++) {
            const word own = TYPED(bits)(p[i]) & WORD_MAX, eligible = own | -(word)(own > middle);
            bits = eligible > bits ? eligible : bits;
        }
        if (bits < 0) {
            low = middle + 1;
            continue;
        }
        const real pivot = TYPED(as)(bits);
        const Above more = TYPED(above)(p, n, pivot);
        const Above above = {known.mass + more.mass, known.count + more.count};
        int kept = 0;
        if (score_of(scorer, above, pivot) <= threshold) {
            for (int i = 0; i < n; i++) kept += (p[kept] = p[i]) < pivot;
            const int64_t tied = n - kept - more.count;
            known = (Above){above.mass + tied * steps(pivot), above.count + tied};
            cut = pivot, high = bits - 1;
        } else {
            for (int i = 0; i < n; i++) kept += (p[kept] = p[i]) > pivot;
            low = middle + 1;
        }
        n = kept;
    }
    return cut;
}

/* Returns the least probability in the set. Most sets end among the few classes well above the
 * tail's mean, so lower bands are looked at only if they must be. */
INLINE real TYPED(ranked_cut)(const real *p, int n, const Scorer *scorer, double threshold,
                              uint8_t *flags, real *found) {
    const real top = (real)scorer->top;
    Above known = {0, 0};
    if (!(score_of(scorer, known, top) <= threshold)) return INFINITY;
    /* A probability of zero gives the least that any later class could score. */
    if (score_of(scorer, (Above){steps(top), 1}, 0) > threshold) return top;
    real high = INFINITY, low = 3 * (1 - top) / n;
    for (int band = 0;; band++, high = low, low = band < 2 ? low / 4 : 0) {
        low = low < top ? low : top;
        const int count = TYPED(gather)(p, n, low, high, flags, found);
        const Above own = TYPED(above)(found, count, -1);
        const Above all = {known.mass + own.mass, known.count + own.count};
        if (low == 0 || score_of(scorer, all, 0) > threshold)
            return TYPED(select)(found, count, TYPED(bits)(low), TYPED(bits)(band ? high : top),
                                 scorer, threshold, known, high);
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
INLINE void TYPED(answer)(Job *job, Py_ssize_t at, const real *restrict p, const Scorer *scorer) {
    const int n = job->n_classes;
    if (job->kind == SCORES) {
        const real own = p[job->labels[at]];
        const bool is_beaten = scorer->n_steps && own < scorer->top;
        const Above above = is_beaten ? TYPED(above)(p, n, own) : (Above){0, 0};
        ((double *)job->out)[at] = scorer->n_steps ? score_of(scorer, above, own) : 1 - (double)own;
        return;
    }
    uint8_t *restrict mask = (uint8_t *)job->out + at * n;
    const double threshold = job->thresholds[job->threshold_by_row * at];
    if (scorer->n_steps)
        job->cut = TYPED(ranked_cut)(p, n, scorer, threshold, mask, job->found);
    else if (at == 0 || threshold != job->thresholds[job->threshold_by_row * (at - 1)])
        job->cut = TYPED(lac_cut)(threshold);
    const real cut = (real)job->cut;
    for (int i = 0; i < n; i++) mask[i] = p[i] >= cut;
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
INLINE bool TYPED(work)(Job *job) {
    const int n = job->n_classes;
    for (Py_ssize_t at = 0; at < job->n_rows; at++) {
        const real *row = (const real *)job->rows + at * n;
        const Summary seen = TYPED(summarise)(row, n);
        const double u = job->noise ? job->noise[job->noise_by_row * at] : uniform(seen.hash ^ job->key);
        Scorer scorer = {job->steps, job->n_steps, seen.top, u};
        if (job->kind == SCORES && (job->labels[at] < 0 || job->labels[at] >= n)) return false;
        if (job->temperature == 0) {
            if (!are_probabilities(seen, n)) return false;
            TYPED(answer)(job, at, row, &scorer);
            continue;
        }
        if (isnan(seen.least) || !isfinite(seen.top)) return false;
        double *p = job->kind == SOFTMAX ? (double *)job->out + at * n : job->probabilities;
        scorer.top = TYPED(softmax)(row, n, seen.top, job->temperature, p);
        if (job->kind == SOFTMAX) continue;
        answer_double(job, at, p, &scorer);
        if (seen.least == -INFINITY) TYPED(rule_out)(job, at, row);
    }
    return true;
}
