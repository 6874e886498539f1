// When preloaded on x86-64, this library runs through more unwind rules than the kernel has room for, and then
// stays in code that needs one more rule. It begins when a file named "go" appears.
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define FUNCTIONS 20

// Function n has 1,000 instructions with frames of 1,000 n bytes and up, each of another size.
__asm__(".macro stairs base, steps\n"
        ".cfi_startproc\n"
        "sub $\\base, %rsp\n"
        ".cfi_adjust_cfa_offset \\base\n"
        ".rept \\steps\n"
        "dec %rsp\n"
        ".cfi_adjust_cfa_offset 1\n"
        "pause\n"
        ".nops 12\n"
        ".endr\n"
        "add $\\base + \\steps, %rsp\n"
        ".cfi_def_cfa_offset 8\n"
        "ret\n"
        ".cfi_endproc\n"
        ".endm\n"
        ".text\n"
        ".balign 32768\n"
        "first_stairs:\n"
        ".set base, 0\n"
        ".rept 21\n"
        "stairs base, 1000\n"
        ".balign 32768\n"
        ".set base, base + 1000\n"
        ".endr\n");

extern char first_stairs[] __attribute__((visibility("hidden")));

static void climb(int function, long millis) {
    struct timespec now;
    do {
        for (int i = 0; i < 100; i++) ((void (*)(void))(first_stairs + 32768 * function))();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while (now.tv_sec * 1000 + now.tv_nsec / 1000000 < millis);
}

static void *run(void *unused) {
    while (access("go", F_OK) != 0) usleep(10000);
    for (int function = 0; function < FUNCTIONS; function++) climb(function, 50 * (function + 1));
    climb(FUNCTIONS, 1000000);
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run, NULL);
}
