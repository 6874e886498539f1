/* This library has no frame pointers, and calls back into Java. */
#include <jni.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline))

static volatile long sink;

OWN_FRAME static long native_spin(long turns) {
    for (long i = 0; i < turns; i++) {
        sink = sink * 31 + i;
    }
    return sink;
}

OWN_FRAME static long native_middle(JNIEnv *env, jclass owner, jint depth) {
    static jmethodID back;
    if (!back) {
        back = (*env)->GetStaticMethodID(env, owner, "back", "(I)J");
    }
    long sum = native_spin(100);
    return sum + (*env)->CallStaticLongMethod(env, owner, back, depth);
}

JNIEXPORT jlong JNICALL Java_Callbacks_down(JNIEnv *env, jclass owner, jint depth) {
    return native_middle(env, owner, depth) + 1;
}

long call_back(long (*function)(long), long turns) {
    long sum = native_spin(turns);
    return sum + function(turns);
}

JNIEXPORT void JNICALL Java_Replaced_exec(JNIEnv *env, jclass type) {
    (void) env;
    (void) type;
    execl("/bin/sh", "sh", "-c", "eval \"$SUCCESSOR\"", (char *) NULL);
}
