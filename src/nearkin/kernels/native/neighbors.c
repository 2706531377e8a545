// Lists of each point's best neighbours so far: `kept` cosines, falling, and as many rows.
//
// A row that has come in since the last round of `descend` is marked NEW. An empty place holds the
// point itself, with a cosine of −∞. WIDTH, the values in a point, is defined when compiling.

#include "scoring.h"

#define NEW 0x80000000u
#define AHEAD (1 + 1024 / WIDTH)  // rows; about 4 KB, which covers the memory's delay

static inline void fetch(const void *start, int64_t words) {
    for (int64_t i = 0; i < words; i += 16) __builtin_prefetch((const word *)start + i);
}

// Summed by halves, since the compiler would add a vector's lanes one after another.
static inline float product(const float *left, const float *right) {
    vector sums = {0};
    for (int i = 0; i + LANES <= WIDTH; i += LANES)
        sums += *(const vector *)(left + i) * *(const vector *)(right + i);
    float lanes[LANES];
    memcpy(lanes, &sums, sizeof lanes);
    for (int i = WIDTH / LANES * LANES; i < WIDTH; i++) lanes[0] += left[i] * right[i];
    for (int half = LANES / 2; half; half /= 2)
        for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

static inline int any_above(const float *scores, float bar) {
    int is_above = 0;
#pragma omp simd reduction(| : is_above)
    for (int i = 0; i < LANES; i++) is_above |= scores[i] > bar;
    return is_above;
}

static inline void insert(float *cosines, uint32_t *rows, int64_t kept, float cosine, uint32_t row) {
    int32_t place = 0, is_there = 0;
#pragma omp simd reduction(+ : place) reduction(| : is_there)
    for (int32_t i = 0; i < kept; i++) {
        place += cosines[i] >= cosine;
        is_there |= ((rows[i] & ~NEW) == row) & (cosines[i] > -INFINITY);
    }
    if (is_there) return;
    memmove(cosines + place + 1, cosines + place, 4 * (kept - 1 - place));
    memmove(rows + place + 1, rows + place, 4 * (kept - 1 - place));
    cosines[place] = cosine;
    rows[place] = row | NEW;
}

// Compare distinct `askers` among the points with `members` of a table, whose rows may have a bias.
void offer(int64_t threads, const float *points, const int64_t *askers, int64_t count,
           const float *table, const float *bias, const int64_t *members, int64_t member_count,
           int64_t kept, float *cosines, uint32_t *rows) {
    Panels panels = create_panels(WIDTH);
#pragma omp parallel num_threads(threads) firstprivate(panels)
    for (int64_t first = 0; first < member_count; first += panels.capacity) {
        pack(&panels, table, bias, members, first, member_count);
#pragma omp for
        for (int64_t start = 0; start < count; start += POINTS) {
            const float *own[POINTS + 8];
            float scores[POINTS][MOST_ROWS];
            locate(points, askers, start, count, WIDTH, POINTS + 8, own);
            for (int64_t p = 0; p < least(POINTS, count - start); p++)
                fetch(cosines + row_at(askers, start + p) * kept, kept);
            score(&panels, own, own + POINTS, scores);
            for (int64_t p = 0; p < least(POINTS, count - start); p++) {
                int64_t list = row_at(askers, start + p) * kept;
                for (int64_t group = 0; group < panels.padded; group += LANES) {
                    if (!any_above(scores[p] + group, cosines[list + kept - 1])) continue;
                    for (int64_t place = group; place < group + LANES; place++)
                        if (scores[p][place] > cosines[list + kept - 1])
                            insert(cosines + list, rows + list, kept, scores[p][place],
                                   row_at(members, first + place));
                }
            }
        }
    }
    free(panels.values);
}

// `links` (count, 2 × kept): each point's list, then some other points that list it.
void link_both_ways(int64_t threads, int64_t count, int64_t kept, uint32_t *rows, uint32_t *links,
                    int32_t *sizes) {
    for (int64_t point = 0; point < count; point++) {
        memcpy(links + 2 * kept * point, rows + kept * point, 4 * kept);
        sizes[point] = kept;
    }
    for (int64_t point = 0; point < count; point++)
        for (int64_t i = 0; i < kept; i++) {
            uint32_t entry = rows[kept * point + i], other = rows[kept * point + i] &= ~NEW;
            const uint32_t *theirs = links + 2 * kept * other;
            int is_mutual = 0;
            for (int64_t j = 0; j < kept; j++) is_mutual |= (theirs[j] & ~NEW) == point;
            if (!is_mutual && sizes[other] < 2 * kept)
                links[2 * kept * other + sizes[other]++] = point | (entry & NEW);
        }
}

// Adds a row to those that a point has met, unless it is there. No branch could foresee that.
static inline int64_t meet(uint32_t row, uint64_t is_wanted, uint64_t *restrict seen,
                           uint32_t *restrict met, int64_t total) {
    uint64_t is_fresh = is_wanted & ~(seen[row / 64] >> row % 64);
    seen[row / 64] |= is_fresh << row % 64;
    met[total] = row;
    return total + is_fresh;
}

// Compare some points with their neighbours' neighbours (Dong, Charikar and Li, 2011). A pair whose
// two links are both old has met before. `links` do not change, so any order gives the same lists.
void descend(int64_t threads, const float *points, int64_t count, const int64_t *askers,
             int64_t asker_count, int64_t kept, const uint32_t *links, const int32_t *sizes,
             float *cosines, uint32_t *rows) {
#pragma omp parallel num_threads(threads)
    {
        uint64_t *seen = calloc(count / 64 + 1, 8);
        uint32_t *met = malloc(4 * (4 * kept * kept + kept + 1));
#pragma omp for schedule(dynamic, 64)
        for (int64_t place = 0; place < asker_count; place++) {
            int64_t point = askers[place], list = point * kept, total = 0;
            const uint32_t *own = links + 2 * list;
            for (int64_t i = 0; i < sizes[point]; i++)
                fetch(links + 2 * kept * (own[i] & ~NEW), 2 * kept);
            for (int64_t i = 0; i < kept; i++) total = meet(own[i] & ~NEW, 1, seen, met, total);
            int64_t listed = total;
            for (int64_t i = 0; i < sizes[point]; i++) {
                uint32_t link = own[i], neighbor = link & ~NEW;
                const uint32_t *theirs = links + 2 * kept * neighbor;
                for (int64_t j = 0, size = sizes[neighbor]; j < size; j++)
                    total = meet(theirs[j] & ~NEW, (link | theirs[j]) / NEW, seen, met, total);
            }
            for (int64_t i = listed; i < total; i++) {
                fetch(points + (int64_t)met[least(i + AHEAD, total - 1)] * WIDTH, WIDTH);
                float cosine = product(points + point * WIDTH, points + (int64_t)met[i] * WIDTH);
                if (cosine > cosines[list + kept - 1])
                    insert(cosines + list, rows + list, kept, cosine, met[i]);
            }
            for (int64_t i = 0; i < total; i++) seen[met[i] / 64] = 0;
        }
        free(seen);
        free(met);
    }
}
