// build: cc -O1 -g -pthread $SRC -o $OUT
//
// Usage: mix SEED. Starts a few busy threads, chosen by the seed, which never stop by themselves.
// The main thread then takes steps that each need a turn, a lock or a signal to get past them.
// Prints the mix, and last the microseconds that the slowest step took.
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof array / sizeof *array)
#define MOST_THREADS 4

struct busy {
    pthread_t thread;
    void (*round)(struct busy *);
    int work, pipe[2], sockets[2], file;
    atomic_long rounds;
};

static struct busy busy[MOST_THREADS];
static int threads, requests[2], answers[2];
static atomic_int stop, handled, spin_lock;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sem_t *shared;

static void work(int amount) {
    for (volatile int i = 0; i < amount; i++) {}
}

static struct timespec after(long microseconds) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    long nanoseconds = time.tv_nsec + microseconds * 1000;
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

// An interpreter's lock: its holder lets go around system calls, and takes it straight back.
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static int is_held;

static void take_interpreter(void) {
    pthread_mutex_lock(&guard);
    while (is_held) pthread_cond_wait(&released, &guard);
    is_held = 1;
    pthread_mutex_unlock(&guard);
}

static void drop_interpreter(void) {
    pthread_mutex_lock(&guard);
    is_held = 0;
    pthread_cond_signal(&released);
    pthread_mutex_unlock(&guard);
}

static void take_spin_lock(void) {
    while (atomic_exchange(&spin_lock, 1)) sched_yield();
}

// What a busy thread repeats.
static void computes(struct busy *it) { work(it->work); }
static void pauses(struct busy *it) { __builtin_ia32_pause(); }
static void yields(struct busy *it) { sched_yield(); }
static void reaps(struct busy *it) { waitpid(-1, 0, WNOHANG); }
static void receives(struct busy *it) { recv(it->sockets[0], &(char){0}, 1, MSG_DONTWAIT); }
static void locks_file(struct busy *it) { flock(it->file, LOCK_EX | LOCK_NB); }
static void opens(struct busy *it) { close(open("/dev/null", O_RDONLY)); }
static void polls(struct busy *it) { poll(&(struct pollfd){it->pipe[0], POLLIN}, 1, 0); }
static void naps(struct busy *it) { usleep(1); }

static void pipes(struct busy *it) {
    char byte = 0;
    assert(write(it->pipe[1], &byte, 1) == 1 && read(it->pipe[0], &byte, 1) == 1);
}

static void interprets(struct busy *it) {
    take_interpreter(), work(it->work), drop_interpreter();
    stat("/", &(struct stat){0});
}

static void blocks_with_mutex(struct busy *it) {
    pthread_mutex_lock(&mutex), pipes(it), pthread_mutex_unlock(&mutex);
    work(it->work);
}

static void holds_spin_lock(struct busy *it) {
    take_spin_lock(), work(it->work), spin_lock = 0;
    getppid();
}

// The main thread's steps.
static struct busy *anyone(void) { return &busy[rand() % threads]; }
static void sleeps(void) { usleep(100); }
static void gets_interpreter(void) { take_interpreter(), drop_interpreter(); }
static void gets_mutex(void) { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); }
static void gets_spin_lock(void) { take_spin_lock(), spin_lock = 0; }

static void await_handler(void) {
    while (!atomic_exchange(&handled, 0)) usleep(50);
}

static void signals_thread(void) { pthread_kill(anyone()->thread, SIGUSR1), await_handler(); }
static void signals_process(void) { kill(getpid(), SIGUSR1), await_handler(); }

static void sets_timer(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100}, 0);
    await_handler();
}

static void sees_progress(void) {
    struct busy *it = anyone();
    for (long rounds = it->rounds; it->rounds == rounds;) usleep(50);
}

static void asks_server(void) {
    char byte = 0;
    assert(write(requests[1], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1);
}

static void times_out(void) {
    struct timespec deadline = after(100);
    assert(sem_timedwait(shared, &deadline) == -1 && errno == ETIMEDOUT);
}

static void *nothing(void *unused) { return 0; }

static void starts_thread(void) {
    pthread_t thread;
    assert(!pthread_create(&thread, 0, nothing, 0) && !pthread_join(thread, 0));
}

#define NAMED(function) {#function, function}
static const struct {
    const char *name;
    void (*round)(struct busy *);
} kinds[] = {
    NAMED(computes), NAMED(pauses), NAMED(yields), NAMED(reaps), NAMED(receives),
    NAMED(locks_file), NAMED(opens), NAMED(polls), NAMED(naps), NAMED(pipes), NAMED(interprets),
    NAMED(blocks_with_mutex), NAMED(holds_spin_lock),
};
static const struct {
    const char *name;
    void (*take)(void);
} steps[] = {
    NAMED(sleeps), NAMED(gets_interpreter), NAMED(gets_mutex), NAMED(gets_spin_lock),
    NAMED(signals_thread), NAMED(signals_process), NAMED(sets_timer), NAMED(sees_progress),
    NAMED(asks_server), NAMED(times_out), NAMED(starts_thread),
};

static void *keep_busy(void *argument) {
    for (struct busy *it = argument; !stop; it->rounds++) it->round(it);
    return 0;
}

static void *serve(void *unused) {
    for (char byte;;) {
        if (poll(&(struct pollfd){requests[0], POLLIN}, 1, -1) < 1) continue;
        assert(read(requests[0], &byte, 1) == 1 && write(answers[1], &byte, 1) == 1);
    }
}

static void handle(int signal) { handled = 1; }

static long microseconds(void) {
    struct timespec now = after(0);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(int count, char **arguments) {
    int seed = atoi(arguments[1]);
    srand(seed);
    setbuf(stdout, 0);
    signal(SIGUSR1, handle), signal(SIGALRM, handle);
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert(!sem_init(shared, 1, 0) && !pipe(requests) && !pipe(answers));
    pthread_create(&(pthread_t){0}, 0, serve, 0);

    threads = 1 + rand() % MOST_THREADS;
    for (struct busy *it = busy; it < busy + threads; it++) {
        // Consecutive seeds cover every kind.
        int kind = (it == busy ? seed : rand()) % COUNT(kinds);
        it->round = kinds[kind].round, it->work = 20 + rand() % 500;
        it->file = open(arguments[0], O_RDONLY);
        assert(!pipe(it->pipe) && !socketpair(AF_UNIX, SOCK_STREAM, 0, it->sockets));
        printf("%s ", kinds[kind].name);
        pthread_create(&it->thread, 0, keep_busy, it);
    }

    long slowest = 0;
    for (int i = 0, first = rand() % COUNT(steps); i < COUNT(steps); i++) {
        int step = (first + i) % COUNT(steps);
        printf("| %s ", steps[step].name);
        long start = microseconds();
        steps[step].take();
        long taken = microseconds() - start;
        if (taken > slowest) slowest = taken;
    }
    stop = 1;
    for (int i = 0; i < threads; i++) pthread_join(busy[i].thread, 0);
    printf("\n%ld\n", slowest);
}
