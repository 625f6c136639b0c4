/* Counts to a limit, ten times a second. It knows nothing about checkpoints. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int limit = argc > 1 ? atoi(argv[1]) : 600;
    for (int i = 1; i <= limit; i++) {
        printf("%d\n", i);
        fflush(stdout);
        usleep(100000);
    }
    return 0;
}
