// What the kernels share. WIDTH, the values in a row of the table, is defined when compiling.

#include <math.h>
#include <stdint.h>
#include <string.h>

#define ROWS_AHEAD (1 + 1024 / WIDTH)  // about 4 KB, which covers the memory's delay

// Where the sample's row starts in the table. Without `rows`, the sample is the whole table.
static inline int64_t start_of(const int64_t *rows, int64_t place) {
    return (rows ? rows[place] : place) * WIDTH;
}

// The hardware cannot foresee sampled rows.
static inline void prefetch(const float *table, const int64_t *rows, int64_t place, int64_t count) {
    if (place + ROWS_AHEAD >= count) return;
    const float *row = table + start_of(rows, place + ROWS_AHEAD);
    for (int i = 0; i < WIDTH; i += 16) __builtin_prefetch(row + i);
}
