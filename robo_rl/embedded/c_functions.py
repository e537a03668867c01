"""The C functions and macros that a policy's source may call, beside libm's. A source gets those that it uses."""

import re

import numpy as np

from robo_rl.embedded.program import Floats

BLOCKS = (16, 4, 1)  # outputs that `layer` works on at once


def in_order_of_use(weights: Floats) -> Floats:
    """(inputs, outputs) to the flat order in which `layer` reads them."""
    blocks = []
    start = 0
    for width in BLOCKS:
        while start + width <= weights.shape[1]:
            blocks.append(weights[:, start : (start := start + width)].ravel())
    return np.concatenate(blocks)


def _block(width: int) -> str:
    lanes = range(width)
    return "\n".join(
        [
            f"    for (; outputs >= {width}; outputs -= {width}, y += {width}) {{",
            f"        float {', '.join(f's{k} = 0.0f' for k in lanes)};",
            "        const float *next = x;",
            "        do {",
            "            const float value = *next++;",
            *(f"            s{k} = MULTIPLY_ADD(w[{k}], value, s{k});" for k in lanes),
            f"            w += {width};",
            "        } while (next != end);",
            "        if (bias) {",
            f"            {' '.join(f's{k} += bias[{k}];' for k in lanes)}",
            f"            bias += {width};",
            "        }",
            f"        {' '.join(f'y[{k}] = s{k};' for k in lanes)}",
            "    }",
        ]
    )


_BLOCKS_IN_C = "\n".join(map(_block, BLOCKS))

# Each comes after those that it calls. A NaN passes through all of them, so that the step's last check sees it.
FUNCTIONS = {
    "MULTIPLY_ADD": """\
/* Only where the processor has a fused multiply-add is fmaf one instruction. */
#if defined(FP_FAST_FMAF) || defined(__FP_FAST_FMAF)
#define MULTIPLY_ADD(a, b, c) fmaf(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif""",
    "UNROLLED": """\
/* Counting would be much of a short loop's work. */
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)
#define UNROLLED _Pragma("GCC unroll 8")
#else
#define UNROLLED
#endif""",
    "layer": f"""\
/* y = W x + bias. Several outputs share each load of x, and the weights are stored in the order of their use. */
static void layer(float *y, int outputs, const float *x, int inputs, const float *w, const float *bias)
{{
    const float *const end = x + inputs;
{_BLOCKS_IN_C}
}}""",
    "wave": """\
/* sin(x + pi * shift). libm's sinf and cosf need over 450 bytes of stack for large angles. Good to 1e5 rad. */
static float wave(float x, float shift)
{
    if (!(fabsf(x) < 1e5f)) x = fmodf(x, 6.2831855f);
    const float half_turns = floorf(x * 0.31830987f + shift + 0.5f), n = half_turns - shift;
    const float r = x - n * 3.140625f - n * 9.675026e-4f - n * 1.509958e-7f; /* pi in three exact parts */
    const float q = r * r;
    float series = -1.0f / 39916800.0f + q * (1.0f / 6227020800.0f);
    series = -1.0f / 6.0f + q * (1.0f / 120.0f + q * (-1.0f / 5040.0f + q * (1.0f / 362880.0f + q * series)));
    series = r + r * q * series;
    return half_turns == 2.0f * floorf(0.5f * half_turns) ? series : -series;
}""",
    "sine": "static float sine(float x) { return wave(x, 0.0f); }",
    "cosine": "static float cosine(float x) { return wave(x, 0.5f); }",
    "larger": "static float larger(float a, float b) { return a > b || a != a ? a : b; }",
    "smaller": "static float smaller(float a, float b) { return a < b || a != a ? a : b; }",
    "clip": """\
static float clip(float x, float low, float high)
{
    if (x < low) x = low;
    return x > high ? high : x;
}""",
    "truth": "static float truth(int holds) { return holds ? 1.0f : 0.0f; }",
    "sign": "static float sign(float x) { return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : x; }",
    "square": "static float square(float x) { return x * x; }",
    "relu": "static float relu(float x) { return x < 0.0f ? 0.0f : x; }",
    "leaky": "static float leaky(float x, float slope) { return x < 0.0f ? slope * x : x; }",
    "elu": "static float elu(float x, float alpha) { return x < 0.0f ? alpha * expm1f(x) : x; }",
    "sigmoid": "static float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }",
    "softplus": "static float softplus(float x) { return relu(x) + log1pf(expf(-fabsf(x))); }",
    "softsign": "static float softsign(float x) { return x / (1.0f + fabsf(x)); }",
    "all_finite": """\
/* By the exponent's bits, which no compiler option assumes away. */
static int all_finite(const float *values, int count)
{
    for (int i = 0; i < count; i++) {
        const union { float number; uint32_t bits; } value = {values[i]};
        if ((value.bits & 0x7F800000u) == 0x7F800000u) return 0;
    }
    return 1;
}""",
    "copy": """\
static void copy(float *to, const float *from, int count)
{
    for (int i = 0; i < count; i++) to[i] = from[i];
}""",
    "agree": """\
static int agree(const float *found, const float *wanted, int count)
{
    for (int i = 0; i < count; i++)
        if (!(fabsf(found[i] - wanted[i]) <= 1e-4f + 1e-5f * fabsf(wanted[i]))) return 0;
    return 1;
}""",
}


def functions_for(code: str) -> list[str]:
    used: list[str] = []
    for name, text in reversed(FUNCTIONS.items()):
        if any(re.search(rf"\b{name}(\(| for )", caller) for caller in (code, *used)):
            used.append(text)
    return used[::-1]
