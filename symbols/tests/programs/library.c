// Needs no headers, so it compiles for any architecture.
extern long first(long), second(long);

static inline long twice(long x) { return first(x) + first(x + 1); }

long entry(long x) { return twice(x) * second(x); }
