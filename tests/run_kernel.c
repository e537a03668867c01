/* Steps the engine data on standard input with a linked kernel. Arguments: rows, stride, environments, substeps. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void run(int64_t *job);

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    size_t count = atol(argv[1]) * atol(argv[2]);
    float *data = malloc(count * sizeof *data);
    if (fread(data, sizeof *data, count, stdin) != count) return 1;
    int64_t job[8] = {(int64_t)data, atol(argv[2]), atol(argv[3]), atol(argv[4]), 32, 0};
    run(job);
    return fwrite(data, sizeof *data, count, stdout) != count;
}
