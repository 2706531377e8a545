// The passes of softmax.py between its matrix products. HALF says that those are in bf16.

#include "common.h"

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#if HALF
typedef uint16_t operand;
static inline float widen(operand value) { return float_of((uint32_t)value << 16); }
static inline operand narrow(float value) { return (bits_of(value) + 0x8000) >> 16; }
#else
typedef float operand;
static inline float widen(operand value) { return value; }
static inline operand narrow(float value) { return value; }
#endif

// 2^x for |x| < 126, to 3e-7. Unlike exp2f, it is vectorised.
static inline float power_of_two(float x) {
    const float shift = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    float shifted = x + shift;
    float y = (x - (shifted - shift)) * (float)M_LN2;
    float series = 1 / 120.0f + y * (1 / 720.0f);
    series = 1 / 24.0f + y * series;
    series = 1 / 6.0f + y * series;
    series = 1 + y * (1 + y * (0.5f + y * series));
    return series * float_of((bits_of(shifted) + 127) << 23);
}

// `count` sampled rows, as unit operands.
void gather(int64_t threads, const float *table, const int64_t *rows, int64_t count,
            operand *units, float *inverse_norms) {
#pragma omp parallel for num_threads(threads)
    for (int64_t place = 0; place < count; place++) {
        prefetch(table, rows, place, count);
        const float *center = table + start_of(rows, place);
        float square = 0;
#pragma omp simd reduction(+ : square) simdlen(32)
        for (int i = 0; i < WIDTH; i++) square += center[i] * center[i];
        float inverse = inverse_norms[place] = square > 1e-24f ? 1 / sqrtf(square) : 0;
#pragma omp simd
        for (int i = 0; i < WIDTH; i++) units[place * WIDTH + i] = narrow(center[i] * inverse);
    }
}

// From cosines (count, batch) of the sample's classes from `first` on, to the terms exp(scale ×
// cosine + log count), or 0 at an image's target. Each run of RUN classes adds its terms and rivals
// to its own row of `totals` (runs, 2, batch), so that sums round alike on any number of threads.
void exponentiate(int64_t threads, const operand *cosines, int64_t first, int64_t count,
                  int64_t batch, const int32_t *targets, const float *target_cosines, double scale,
                  const float *log_counts, operand *terms, float *totals) {
    const float rate = scale * M_LOG2E;
#pragma omp parallel for num_threads(threads)
    for (int64_t start = 0; start < count; start += RUN) {
        float *sums = totals + start / RUN * 2 * batch, *rivals = sums + batch;
        for (int64_t place = start; place < count && place < start + RUN; place++) {
            int32_t position = first + place;
            float offset = log_counts ? log_counts[position] * (float)M_LOG2E : 0;
#pragma omp simd
            for (int64_t i = 0; i < batch; i++) {
                float cosine = widen(cosines[place * batch + i]);
                float is_negative = targets[i] != position;
                float term = is_negative * power_of_two(rate * cosine + offset);
                sums[i] += term;
                rivals[i] += cosine >= target_cosines[i] ? is_negative : 0;
                terms[place * batch + i] = narrow(term);
            }
        }
    }
}

// From the gradient of unit rows to that of the centres, which has no part along them.
void project(int64_t threads, const operand *of_units, const float *table, const int64_t *rows,
             int64_t count, const float *inverse_norms, float *gradient) {
#pragma omp parallel for num_threads(threads)
    for (int64_t place = 0; place < count; place++) {
        prefetch(table, rows, place, count);
        const float *center = table + start_of(rows, place);
        const operand *slope = of_units + place * WIDTH;
        float inverse = inverse_norms[place], along = 0;
#pragma omp simd reduction(+ : along) simdlen(32)
        for (int i = 0; i < WIDTH; i++) along += widen(slope[i]) * center[i];
        along *= inverse * inverse;
#pragma omp simd
        for (int i = 0; i < WIDTH; i++)
            gradient[place * WIDTH + i] = (widen(slope[i]) - along * center[i]) * inverse;
    }
}
