// This is the native side of NativeLeaks.java.

#include <jni.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum way { MALLOC, CALLOC, REALLOC, POSIX_MEMALIGN, MMAP };

static void *volatile last;

// Keeps the middle of a larger mapping, and reserves far more that it never touches.
static void *map_middle(size_t bytes) {
    size_t margin = 2 * sysconf(_SC_PAGESIZE), flags = MAP_PRIVATE | MAP_ANONYMOUS;
    last = mmap(NULL, 100 * bytes, PROT_NONE, flags, -1, 0);
    char *whole = mmap(NULL, bytes + 2 * margin, PROT_READ | PROT_WRITE, flags, -1, 0);
    munmap(whole, margin);
    munmap(whole + margin + (bytes + margin / 2 - 1) / (margin / 2) * (margin / 2), margin);
    return whole + margin;
}

JNIEXPORT jlong JNICALL Java_NativeLeaks_get(JNIEnv *env, jclass owner, jint way, jint bytes) {
    (void)env, (void)owner;
    void *memory = NULL;
    switch (way) {
    case MALLOC: memory = malloc(bytes); break;
    case CALLOC: memory = calloc(bytes / 8, 8); break;
    case REALLOC:
        last = realloc(last = NULL, bytes / 2);
        memory = realloc(last, bytes);
        break;
    case POSIX_MEMALIGN:
        if (posix_memalign(&memory, 64, bytes) != 0) abort();
        break;
    default: memory = map_middle(bytes);
    }
    last = memory;
    return (jlong)memory;
}

JNIEXPORT void JNICALL Java_NativeLeaks_release(JNIEnv *env, jclass owner, jint way, jlong address, jint bytes) {
    (void)env, (void)owner;
    if (way == MMAP) munmap((void *)address, bytes);
    else free((void *)address);
}

#ifdef __GLIBC__
JNIEXPORT jlong JNICALL Java_NativeLeaks_bytesInUse(JNIEnv *env, jclass owner) {
    (void)env, (void)owner;
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}
#endif

JNIEXPORT void JNICALL Java_NativeLeaks_storm(JNIEnv *env, jclass owner, jint pairs) {
    (void)env, (void)owner;
    while (pairs-- > 0) free(last = calloc(1, 2000));
}
