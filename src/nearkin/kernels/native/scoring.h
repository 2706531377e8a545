// The products of a few points with many rows, in registers. INT8 says that they are of bytes.
//
// The rows are packed into panels: for each step along the width, a vector has that value of LANES
// rows. A point's value is broadcast against it, so points are read where they lie. With INT8, a
// step is four values.

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
enum { LANES = 16, VECTORS = 4 };  // POINTS × VECTORS sums must leave a few registers free
#elif defined __AVX__
enum { LANES = 8, VECTORS = 2 };
#else
enum { LANES = 4, VECTORS = 2 };
#endif
enum { POINTS = 6, PANEL = LANES * VECTORS, MOST_ROWS = 1024, MOST_PACKED_BYTES = 1 << 19 };

#if INT8
#include <immintrin.h>
typedef int32_t word;
#define LOWEST (INT32_MIN / 2)
#else
typedef float word;
#define LOWEST (-INFINITY)
#endif
typedef word vector __attribute__((vector_size(4 * LANES), aligned(4)));

static inline vector add_products(vector sums, word point, vector rows) {
#if INT8
    return (vector)_mm512_dpbusd_epi32((__m512i)sums, _mm512_set1_epi32(point), (__m512i)rows);
#else
    return sums + point * rows;
#endif
}

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Without `rows`, the places are the rows.
static inline int64_t row_at(const int64_t *rows, int64_t place) {
    return rows ? rows[place] : place;
}

// As many rows as stay in the cache. `padded` is their count, rounded up to whole vectors.
typedef struct {
    int64_t steps, capacity, count, padded;
    word *values, *bias;
} Panels;

static Panels create_panels(int64_t steps) {
    int64_t capacity = least(MOST_ROWS, (MOST_PACKED_BYTES / 4 / steps / PANEL + 1) * PANEL);
    word *values = aligned_alloc(64, 4 * capacity * (steps + 1));
    return (Panels){steps, capacity, 0, 0, values, values + capacity * steps};
}

// The table's `rows` from place `first` on. The threads of a team share the work.
static void pack(Panels *panels, const word *table, const word *bias, const int64_t *rows,
                 int64_t first, int64_t count) {
    int64_t steps = panels->steps;
    panels->count = least(panels->capacity, count - first);
    panels->padded = (panels->count + LANES - 1) / LANES * LANES;
#pragma omp for
    for (int64_t place = 0; place < panels->padded; place++) {
        int64_t row = row_at(rows, first + least(place, panels->count - 1));
        word *column = panels->values + place / PANEL * PANEL * steps + place % PANEL;
        for (int64_t step = 0; step < steps; step++) column[step * PANEL] = table[row * steps + step];
        panels->bias[place] = place >= panels->count ? LOWEST : bias ? bias[row] : 0;
    }
}

static inline __attribute__((always_inline)) void score_panel(
    const Panels *panels, int64_t first, int vectors, const word **points, const word **next,
    word scores[POINTS][MOST_ROWS]) {
    const vector *panel = (const vector *)(panels->values + first * panels->steps);
    vector sums[POINTS][VECTORS];
    for (int p = 0; p < POINTS; p++)
        for (int v = 0; v < vectors; v++) sums[p][v] = ((const vector *)(panels->bias + first))[v];
    for (int64_t step = 0; step < panels->steps; step++) {
        __builtin_prefetch(next[step % 8] + (step & -16));
        for (int p = 0; p < POINTS; p++)
            for (int v = 0; v < vectors; v++)
                sums[p][v] = add_products(sums[p][v], points[p][step], panel[step * VECTORS + v]);
    }
    for (int p = 0; p < POINTS; p++)
        for (int v = 0; v < vectors; v++) ((vector *)(scores[p] + first))[v] = sums[p][v];
}

// `next` are eight points to fetch meanwhile. A fixed number of vectors keeps the sums in registers.
static void score(const Panels *panels, const word **points, const word **next,
                  word scores[POINTS][MOST_ROWS]) {
    for (int64_t first = 0; first < panels->padded; first += PANEL) {
        int64_t vectors = (panels->padded - first) / LANES;
        if (vectors >= VECTORS) score_panel(panels, first, VECTORS, points, next, scores);
        else if (vectors == 1) score_panel(panels, first, 1, points, next, scores);
        else if (vectors == 2) score_panel(panels, first, 2, points, next, scores);
        else score_panel(panels, first, VECTORS - 1, points, next, scores);
    }
}

// Where so many points start, from place `first` on. Past the end, the last one is repeated.
static inline void locate(const float *points, const int64_t *rows, int64_t first, int64_t count,
                          int64_t width, int wanted, const float **found) {
    for (int p = 0; p < wanted; p++)
        found[p] = points + row_at(rows, least(first + p, count - 1)) * width;
}
