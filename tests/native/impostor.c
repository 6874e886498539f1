/* Maps a file as code and has threads, as a JVM would, until its input closes. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void *idle(void *unused) {
    pause();
    return unused;
}

int main(int count, char **arguments) {
    int file = open(arguments[count - 1], O_RDONLY);
    if (mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED) {
        return 1;
    }
    for (int i = 0; i < 8; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL);
    }
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    return 0;
}
