// Optimiser updates that read, change and write each sampled row in one pass.

#include "common.h"

void sgd(int64_t threads, float *table, const int64_t *rows, int64_t count, const float *gradient,
         float *velocities, double lr, double momentum, double decay) {
#pragma omp parallel for num_threads(threads)
    for (int64_t place = 0; place < count; place++) {
        int64_t start = start_of(rows, place);
        prefetch(table, rows, place, count);
        if (velocities) prefetch(velocities, rows, place, count);
#pragma omp simd
        for (int i = 0; i < WIDTH; i++) {
            float update = gradient[place * WIDTH + i] + (float)decay * table[start + i];
            if (velocities) {
                update += (float)momentum * velocities[start + i];
                velocities[start + i] = update;
            }
            table[start + i] -= (float)lr * update;
        }
    }
}

void adamw(int64_t threads, float *table, const int64_t *rows, int64_t count, const float *gradient,
           float *means, float *squares, float *row_steps, double lr, double beta1, double beta2,
           double eps, double decay) {
    const float mean_rate = 1 - beta1, square_rate = 1 - beta2, kept = 1 - lr * decay;
    const float log_beta1 = log(beta1), log_beta2 = log(beta2);
#pragma omp parallel for num_threads(threads)
    for (int64_t place = 0; place < count; place++) {
        int64_t start = start_of(rows, place);
        prefetch(table, rows, place, count);
        prefetch(means, rows, place, count);
        prefetch(squares, rows, place, count);
        float steps = row_steps[start / WIDTH] += 1;
        float rate = lr / -expm1f(steps * log_beta1);  // 1 − βⁿ, which would cancel if written so
        float correction = 1 / -expm1f(steps * log_beta2);
#pragma omp simd
        for (int i = 0; i < WIDTH; i++) {
            float slope = gradient[place * WIDTH + i];
            float mean = means[start + i] += mean_rate * (slope - means[start + i]);
            float square = squares[start + i] += square_rate * (slope * slope - squares[start + i]);
            float step = rate * mean / (sqrtf(square * correction) + (float)eps);
            table[start + i] = kept * table[start + i] - step;
        }
    }
}
