// Builds a kernel's source, as it is, for the host. Its parameters are read by the types of its own signature.
#include <math.h>
#include <utility>

#define __device__
#define __global__
#define __noinline__
#define __launch_bounds__(threads, blocks)

static struct { unsigned x; } blockIdx, blockDim, threadIdx;

#include KERNEL

template <class... Types, size_t... places>
static void call(void (*kernel)(Types...), void **parameters, std::index_sequence<places...>)
{
    kernel(*static_cast<Types *>(parameters[places])...);
}

template <class... Types> static void call(void (*kernel)(Types...), void **parameters)
{
    call(kernel, parameters, std::index_sequence_for<Types...>());
}

extern "C" const unsigned most_threads = MOST_THREADS;

extern "C" void launch(unsigned blocks, unsigned threads, void **parameters)
{
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) call(run, parameters);
}
