// Each point's nearest centre, with the product and the arg-max fused.

#include "scoring.h"

// The first place of the highest score, if that beats `best`. Otherwise −1.
static inline int64_t beats(const word *scores, int64_t padded, word *best) {
    word peak = *best;
#pragma omp simd reduction(max : peak) simdlen(LANES)
    for (int32_t place = 0; place < padded; place++)
        peak = scores[place] > peak ? scores[place] : peak;
    if (!(peak > *best)) return -1;
    int32_t first = MOST_ROWS;
#pragma omp simd reduction(min : first) simdlen(LANES)
    for (int32_t place = 0; place < padded; place++) {
        int32_t own = scores[place] == peak ? place : MOST_ROWS;
        first = own < first ? own : first;
    }
    *best = peak;
    return first;
}

#if INT8
// Unsigned, as the instruction wants: 128 stands for 0. Returns whether the point is on the grid.
static inline int to_grid(const float *point, int64_t width, const float *origin, float scale,
                          uint8_t *rounded) {
    int is_outside = 0;
#pragma omp simd reduction(| : is_outside)
    for (int64_t i = 0; i < width; i++) {
        float value = rintf((point[i] - origin[i]) * scale);
        is_outside |= fabsf(value) > 127;
        rounded[i] = (int32_t)value + 128;
    }
    return !is_outside;
}
#endif

// With INT8, a point off the grid gets the label −1.
void nearest(int64_t threads, const float *points, const int64_t *rows, int64_t count,
             int64_t width, const word *centers, const word *bias, int64_t center_count,
             const float *origin, double scale, word *best, int64_t *labels) {
    int64_t steps = INT8 ? width / 4 : width;
    Panels panels = create_panels(steps);
#pragma omp parallel num_threads(threads) firstprivate(panels)
    for (int64_t first = 0; first < center_count; first += panels.capacity) {
        pack(&panels, centers, bias, NULL, first, center_count);
#pragma omp for
        for (int64_t start = 0; start < count; start += POINTS) {
            const float *own[POINTS + 8];
            locate(points, rows, start, count, width, POINTS + 8, own);
            const word **operands = (const word **)own;
            int is_usable[POINTS];
            word scores[POINTS][MOST_ROWS];
#if INT8
            word rounded[POINTS][steps];
            for (int p = 0; p < POINTS; p++) {
                is_usable[p] = to_grid(own[p], width, origin, scale, (uint8_t *)rounded[p]);
                operands[p] = rounded[p];
            }
#else
            for (int p = 0; p < POINTS; p++) is_usable[p] = 1;
#endif
            score(&panels, operands, operands + POINTS, scores);
            for (int64_t p = 0; p < least(POINTS, count - start); p++) {
                if (!first) best[start + p] = LOWEST, labels[start + p] = is_usable[p] ? 0 : -1;
                int64_t place = beats(scores[p], panels.padded, best + start + p);
                if (place >= 0 && is_usable[p]) labels[start + p] = first + place;
            }
        }
    }
    free(panels.values);
}
