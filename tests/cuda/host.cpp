// Builds a kernel's source, as it is, for the host. Its parameters are read by the types of its own signature.
#include <math.h>
#include <utility>

extern "C" {
#include "threads.h"
}

#define __device__
#define __global__
#define __shared__
#define __noinline__ __attribute__((noinline))
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)

#define __syncwarp() meet_warp()
#define __syncthreads() meet_block(0)
#define __syncthreads_or(vote) meet_block(vote)
#define __ldg(address) (*(address))
#define __cvta_global_to_generic(address) ((void *)(address))
#define __fdiv_rn(a, b) ((a) / (b))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))

static int __float2int_rz(float x) { return x != x ? 0 : x >= 0x1p31f ? 0x7FFFFFFF : x < -0x1p31f ? 1 << 31 : (int)x; }
template <class Type> static Type min(Type a, Type b) { return a < b ? a : b; }
template <class Type> static Type max(Type a, Type b) { return a > b ? a : b; }

#include KERNEL

template <class... Types, size_t... places>
static void call(void (*kernel)(Types...), void **parameters, std::index_sequence<places...>)
{
    static_assert(((sizeof(Types) == 8) && ...), "a pretended graph keeps 8 bytes of each parameter");
    kernel(*static_cast<Types *>(parameters[places])...);
}

template <class... Types> static void call(void (*kernel)(Types...), void **parameters)
{
    call(kernel, parameters, std::index_sequence_for<Types...>());
}

extern "C" const int most_threads = MOST_THREADS;
extern "C" void thread(void **parameters) { call(run, parameters); }
