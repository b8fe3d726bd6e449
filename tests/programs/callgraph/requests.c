// Valgrind's client requests. The argument chooses what it does.
#include <stdio.h>
#include <string.h>
#include <valgrind/callgrind.h>

#define CACHEGRIND(number) VALGRIND_DO_CLIENT_REQUEST_STMT(0x43470000 + (number), 0, 0, 0, 0, 0)
#define PHASE(name) \
    __attribute__((noipa)) static void name(void) { \
        for (volatile int i = 0; i < 1000; i++) {} \
    }

PHASE(one)
PHASE(two)
PHASE(three)
PHASE(four)

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "dump") == 0) {
        one();
        CALLGRIND_ZERO_STATS;
        two();
        CALLGRIND_DUMP_STATS_AT("after two");
        three();
        CALLGRIND_DUMP_STATS;
        four();
    } else if (strcmp(mode, "window") == 0) {
        one();
        CALLGRIND_START_INSTRUMENTATION;
        CACHEGRIND(0);
        two();
        CALLGRIND_TOGGLE_COLLECT;
        three();
        CALLGRIND_TOGGLE_COLLECT;
        CACHEGRIND(1);
        CALLGRIND_STOP_INSTRUMENTATION;
        four();
    } else {
        char tool[16] = "";
        long needed = VALGRIND_DO_CLIENT_REQUEST_EXPR(0, 0x1004, tool, sizeof tool, 0, 0, 0);
        long unknown = VALGRIND_DO_CLIENT_REQUEST_EXPR(42, 0x4d430000, 0, 0, 0, 0, 0);
        int length = VALGRIND_PRINTF("%s %d %ld %c %05x %u %s\n", "a", -2, 3L << 40, 'd', 5, 6, "g");
        printf("%d %s %ld %ld %d\n", RUNNING_ON_VALGRIND, tool, needed, unknown, length);
    }
    return 0;
}
