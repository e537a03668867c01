/* A stand-in for libcuda. NVIDIA's own header declares each function, and the checks are those that it documents.
 * A launch runs the kernel's source as built for the host. */
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "threads.h"

#define REQUIRE(holds, error) if (!(holds)) return CUDA_ERROR_##error
#define DEVICES 2
#define DEEPEST 8

struct CUctx_st { int retained; };
struct CUmod_st { CUcontext context; void *library; };
struct CUfunc_st { CUcontext context; void (*thread)(void **); int most_threads; };

static struct CUctx_st primary[DEVICES];
static __thread CUcontext stack[DEEPEST];
static int initialized;

/* For the tests to set and read. */
char next_library[4096];
int depth, launches, last_device, last_threads, multiprocessors = 4;
CUstream last_stream;
CUresult launch_result;

static CUcontext current(void) { return depth ? stack[depth - 1] : NULL; }

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0, INVALID_VALUE);
    initialized = 1;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_INVALID_DEVICE ? "invalid device ordinal" : "refused by the stand-in";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    REQUIRE(initialized, NOT_INITIALIZED);
    REQUIRE(device, INVALID_VALUE);
    REQUIRE(ordinal >= 0 && ordinal < DEVICES, INVALID_DEVICE);
    *device = ordinal + 100; /* a handle, and no index */
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    REQUIRE(device >= 100 && device < 100 + DEVICES, INVALID_DEVICE);
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = 8;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = 9;
    else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = multiprocessors;
    else return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    REQUIRE(device >= 100 && device < 100 + DEVICES, INVALID_DEVICE);
    (*context = &primary[device - 100])->retained = 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    REQUIRE(context >= primary && context < primary + DEVICES && context->retained && depth < DEEPEST, INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    REQUIRE(depth, INVALID_CONTEXT);
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    const Elf64_Ehdr *const header = image;
    REQUIRE(current(), INVALID_CONTEXT);
    REQUIRE(!memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_machine == EM_CUDA, INVALID_IMAGE);
    const unsigned flags = header->e_flags;
    REQUIRE((header->e_ident[EI_ABIVERSION] >= 8 ? flags >> 8 & 255 : flags & 255) == 89, NO_BINARY_FOR_GPU);
    *module = malloc(sizeof **module);
    **module = (struct CUmod_st){current(), dlopen(next_library, RTLD_NOW)};
    REQUIRE((*module)->library, INVALID_IMAGE);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    REQUIRE(module->context == current(), INVALID_CONTEXT);
    REQUIRE(dlsym(module->library, name), NOT_FOUND);
    *function = malloc(sizeof **function);
    const int *const most_threads = dlsym(module->library, "most_threads");
    **function = (struct CUfunc_st){current(), dlsym(module->library, "thread"), *most_threads};
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    REQUIRE(function->context == current(), INVALID_CONTEXT);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, INVALID_VALUE);
    *value = function->most_threads;
    return CUDA_SUCCESS;
}

/* As if the kernel took all the registers that its bounds allow. */
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared_bytes)
{
    REQUIRE(function->context == current(), INVALID_CONTEXT);
    REQUIRE(threads >= 1 && shared_bytes <= MOST_SHARED_BYTES, INVALID_VALUE);
    *blocks = function->most_threads / threads;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra)
{
    REQUIRE(current(), INVALID_CONTEXT);
    REQUIRE(function->context == current(), INVALID_HANDLE);
    REQUIRE(grid_x >= 1 && grid_x <= 0x7FFFFFFF && grid_y == 1 && grid_z == 1, INVALID_VALUE);
    REQUIRE(block_x >= 1 && block_x <= function->most_threads && block_y == 1 && block_z == 1, INVALID_VALUE);
    REQUIRE(shared_bytes <= MOST_SHARED_BYTES && parameters && !extra, INVALID_VALUE);
    if (launch_result) return launch_result;
    launches++, last_stream = stream, last_device = (int)(current() - primary), last_threads = block_x;
    REQUIRE(run_blocks(function->thread, parameters, grid_x, block_x, shared_bytes), LAUNCH_FAILED);
    return CUDA_SUCCESS;
}
