// The functions that calls.py names, and the loop in which a block of threads makes the calls of one piece of work.
// cuda_c.py puts its constants before this, and the programs after it. It needs no header, which NVRTC would lack.
//
// All threads of a block make each call together. Only the tables are read with __ldg, as that may miss a store of the
// same launch. No result depends on the number of threads.

#pragma nv_diag_suppress 177  // that something is unused, which would crowd out an error's message

#define INLINE static __device__ __forceinline__
#define FUNCTION static __device__ __noinline__

typedef long long Word;

extern __shared__ float4 panels[];  // one for each warp: PANEL_ROWS rows of PANEL_DOWN floats

INLINE int own_lane() { return threadIdx.x % WARP; }
INLINE int own_warp() { return threadIdx.x / WARP; }
INLINE int warps() { return blockDim.x / WARP; }
INLINE float *own_panel() { return (float *)panels + own_warp() * PANEL_ROWS * PANEL_DOWN; }
INLINE int pieces(int length, int piece) { return (length + piece - 1) / piece; }

// Told that it is no shared or local memory, the compiler takes the quicker instructions.
template <class Type> INLINE Type *global(Word address) { return (Type *)__cvta_global_to_generic(address); }

INLINE int number(const Word *call, int index) { return (int)__ldg(call + 2 + index); }

INLINE Word address_of(const Word *call, int index, int part)
{
    const Word *const words = call + HEADER + OPERAND * index;
    return __ldg(words) + part * (__ldg(words + 1) + __ldg(words + 2));
}

INLINE float *operand(const Word *call, int index, int part) { return global<float>(address_of(call, index, part)); }
INLINE unsigned last_of(const Word *call, int index) { return (unsigned)__ldg(call + HEADER + OPERAND * index + 3); }

// ---- Moves

const int MOVED = 8;  // rows that a warp has under way at once, as each load is long in coming

struct Move {
    float *own;  // in a row of the scratch memory
    Word theirs;
    int kind;
    bool is_wanted;
};

template <bool inward, class Type> INLINE void convert(Move move)
{
    if (inward) *move.own = (float)*global<Type>(move.theirs);
    else *global<Type>(move.theirs) = (Type)*move.own;
}

template <bool inward> FUNCTION void move(const Word *call, int part, int tile)
{
    static_assert(TILE == WARP, "a warp moves a row");
    const int entries = number(call, 0), envs = number(call, 1), tiles = pieces(envs, TILE);
    const int env = tile % tiles * TILE + own_lane();
    const bool is_last = env == envs - 1 || own_lane() == TILE - 1;  // its value stays in a place that all share
    const int step = number(call, 2) + tile / tiles;
    float *const scratch = operand(call, 0, part) + own_lane();
    const Word *const table = global<Word>(address_of(call, 1, part));
    const auto move_of = [=](int index) {
        const Word *const entry = table + 5 * index;
        const Word per_env = __ldg(entry + 2), theirs = __ldg(entry + 1) + env * per_env + step * __ldg(entry + 3);
        const bool is_wanted = env < envs && (inward || per_env || is_last);
        return Move{scratch + (int)__ldg(entry) * TILE, theirs, (int)__ldg(entry + 4), is_wanted};
    };
    for (int first = own_warp() * MOVED; first < entries; first += warps() * MOVED) {
        Move moves[MOVED];
        float values[MOVED];
        bool are_floats = true;
#pragma unroll
        for (int i = 0; i < MOVED; i++) {  // floats first, as they need no branch
            moves[i] = move_of(min(first + i, entries - 1));
            are_floats &= moves[i].kind == FLOAT32;
            moves[i].is_wanted &= moves[i].kind == FLOAT32;
        }
#pragma unroll
        for (int i = 0; i < MOVED; i++)
            values[i] = !inward ? *moves[i].own : moves[i].is_wanted ? *global<float>(moves[i].theirs) : 0.0f;
#pragma unroll
        for (int i = 0; i < MOVED; i++) {
            if (inward) *moves[i].own = values[i];
            else if (moves[i].is_wanted) *global<float>(moves[i].theirs) = values[i];
        }
#pragma unroll 1
        for (int index = first; !are_floats && index < min(first + MOVED, entries); index++) {
            const Move other = move_of(index);
            if (!other.is_wanted) continue;
            if (other.kind == BOOL) convert<inward, unsigned char>(other);
            if (other.kind == INT64) convert<inward, Word>(other);
            if (other.kind == FLOAT64) convert<inward, double>(other);
            if (other.kind == INT32) convert<inward, int>(other);
        }
    }
}

// ---- Products and transposes

struct Product {
    Word result, left, right;
    int height, width, depth, result_down, left_down, left_across, right_down;
    float keep;
};

// The first `count` of LENGTH floats, and then zeros. The address walks, or all offsets would be kept in registers.
template <int LENGTH> INLINE void fetch(float (&values)[LENGTH], const float *from, int stride, int count)
{
#pragma unroll
    for (int i = 0; i < LENGTH; i++, from += stride) values[i] = i < count ? *from : 0.0f;
}

// A warp sums ROWS rows of 32 columns in registers, a column in each lane. It fetches 32 terms of each sum at once:
// those of `right` to registers, and those of `left` to its panel, from where all lanes read the same four at a time.
template <int ROWS> INLINE void multiply(const Product p)
{
    const int lane = own_lane(), strips = pieces(p.width, WARP);
    float *const panel = own_panel();
    for (int piece = own_warp(); piece < pieces(p.height, ROWS) * strips; piece += warps()) {
        const int top = piece / strips * ROWS, column = piece % strips * WARP + lane, rows = p.height - top;
        const bool is_inside = column < p.width;
        const float *const left = global<float>(p.left) + (Word)top * p.left_down;
        const float *const right = global<float>(p.right) + column;
        float *result = global<float>(p.result) + (Word)top * p.result_down + column;
        float old[ROWS], lefts[ROWS], rights[WARP], sums[ROWS] = {};
        fetch(old, result, p.result_down, is_inside && p.keep != 0.0f ? rows : 0);
        for (int first = 0; first < p.depth; first += WARP) {
            const int terms = p.depth - first;
            fetch(lefts, left + (Word)(first + lane) * p.left_across, p.left_down, lane < terms ? rows : 0);
            fetch(rights, right + (Word)first * p.right_down, p.right_down, is_inside ? terms : 0);
#pragma unroll
            for (int i = 0; i < ROWS; i++) panel[i * PANEL_DOWN + lane] = lefts[i];
            __syncwarp();
#pragma unroll
            for (int k = 0; k < WARP; k += 4) {
                if (k % 8 == 0 && k >= terms) break;
#pragma unroll
                for (int i = 0; i < ROWS; i++) {
                    const float4 four = *(const float4 *)(panel + i * PANEL_DOWN + k);
                    sums[i] += four.x * rights[k];
                    sums[i] += four.y * rights[k + 1];
                    sums[i] += four.z * rights[k + 2];
                    sums[i] += four.w * rights[k + 3];
                }
            }
            __syncwarp();
        }
#pragma unroll
        for (int i = 0; i < ROWS; i++, result += p.result_down)
            if (is_inside && i < rows) *result = sums[i] + p.keep * old[i];
    }
}

FUNCTION void product(const Word *call, int part)
{
    const Product p = {
        address_of(call, 0, part), address_of(call, 1, part), address_of(call, 2, part),
        number(call, 0), number(call, 1), number(call, 2),
        number(call, 3), number(call, 4), number(call, 5), number(call, 6),
        __uint_as_float(number(call, 7)),
    };
    if (p.height <= 2) multiply<1>(p);
    else multiply<PANEL_ROWS>(p);
}

// Through the panel, so that both sides are touched in runs of 32 bytes at least.
FUNCTION void transpose(const Word *call, int part)
{
    const int rows = number(call, 0), columns = number(call, 1);
    const int result_down = number(call, 2), source_down = number(call, 3);
    const int lane = own_lane(), strips = pieces(columns, WARP);
    float *const result = operand(call, 0, part), *const panel = own_panel();
    const float *const source = operand(call, 1, part);
    for (int piece = own_warp(); piece < pieces(rows, PANEL_ROWS) * strips; piece += warps()) {
        const int top = piece / strips * PANEL_ROWS, edge = piece % strips * WARP;
        float values[PANEL_ROWS];
        const int count = edge + lane < columns ? rows - top : 0;
        fetch(values, source + (Word)top * source_down + edge + lane, source_down, count);
#pragma unroll
        for (int i = 0; i < PANEL_ROWS; i++) panel[i * PANEL_DOWN + lane] = values[i];
        __syncwarp();
#pragma unroll
        for (int i = 0; i < PANEL_ROWS; i++) {
            const int row = lane % PANEL_ROWS, column = (i * WARP + lane) / PANEL_ROWS;
            if (top + row < rows && edge + column < columns)
                result[(Word)(edge + column) * result_down + top + row] = panel[row * PANEL_DOWN + column];
        }
        __syncwarp();
    }
}

// ---- Eigenvectors, by Jacobi's rotations

const int MOST_SWEEPS = 30;
const int TURNED = 4;  // squares of 2 x 2 that a thread has under way at once
const float ROUNDING = 1e-6f;  // what a product of matrices may be off by, relative to its terms
const float NEGLIGIBLE = 1e-15f;  // beside the largest entry. It keeps the square of a cotangent finite
const float SKEW = 1e-3f;  // axes that are further from orthonormal are no earlier answer

struct Pair { int p, q; };
struct Turn { float sine, half_tangent; };

INLINE float finite_or_zero(float x) { return fabsf(x) <= 3.4028235e38f ? x : 0.0f; }

// Of all threads' values.
INLINE float largest(float own)
{
    float *const values = (float *)panels;
    values[threadIdx.x] = own;
    __syncthreads();
    for (int i = 0; i < blockDim.x; i++) own = fmaxf(own, values[i]);
    __syncthreads();
    return own;
}

FUNCTION void multiply_squares(Word result, Word left, bool transposed, Word right, int n)
{
    multiply<PANEL_ROWS>({result, left, right, n, n, n, n, transposed ? 1 : n, transposed ? n : 1, n, 0.0f});
    __syncthreads();
}

// A step of Newton's method, V (3 - V'V) / 2, squares the error that rounding has left in the axes.
INLINE void orthonormalize(Word result, Word axes, Word room, int n)
{
    float *const factor = global<float>(room);
    multiply_squares(room, axes, true, axes, n);
    bool is_skew = false;
    for (int at = threadIdx.x; at < n * n; at += blockDim.x) {
        const float identity = at % (n + 1) == 0, error = factor[at] - identity;
        is_skew |= !(fabsf(error) < SKEW);
        factor[at] = identity - 0.5f * error;
    }
    if (__syncthreads_or(is_skew)) {
        for (int at = threadIdx.x; at < n * n; at += blockDim.x) global<float>(result)[at] = at % (n + 1) == 0;
    } else {
        multiply_squares(result, axes, false, room, n);
    }
}

// A round robin, in which neighbouring pairs have neighbouring members. If n is odd, one is paired with itself.
INLINE Pair pair_of(int index, int round, int n)
{
    const int circle = (n - 1) | 1, p = round + index, q = round - index;
    if (index == 0) return {round, n == circle ? round : circle};
    return {p < circle ? p : p - circle, q < 0 ? q + circle : q};
}

// The turn that clears a pair's entry; or none, if that is only rounding. `sizes` are those of the terms that made each
// diagonal entry. Judged by them, small features keep their precision, and the noise of a null space is left alone.
INLINE Turn turn_for(Pair pair, const float *matrix, float *sizes, int n)
{
    const int p = pair.p, q = pair.q;
    const float entry = 0.5f * (matrix[p * n + q] + matrix[q * n + p]), gap = matrix[q * n + q] - matrix[p * n + p];
    const float size_p = sizes[p], size_q = sizes[q];
    if (p == q || fabsf(entry) <= ROUNDING * sqrtf(size_p * size_q) + NEGLIGIBLE) return {0.0f, 0.0f};
    const float cotangent = 0.5f * gap / entry;  // of twice the angle
    const float tangent = copysignf(1.0f, cotangent) / (fabsf(cotangent) + sqrtf(1.0f + cotangent * cotangent));
    const float cosine = 1.0f / sqrtf(1.0f + tangent * tangent), sine = tangent * cosine;
    sizes[p] = cosine * cosine * size_p + sine * sine * size_q;
    sizes[q] = cosine * cosine * size_q + sine * sine * size_p;
    return {sine, sine / (1.0f + cosine)};
}

// As a correction: the cosine of a small angle would round to 1, and lengths would grow.
INLINE void rotate(Turn turn, float &x, float &y)
{
    const float old = x;
    x -= turn.sine * (y + turn.half_tangent * x);
    y += turn.sine * (old - turn.half_tangent * y);
}

// Turns the rows and columns of `matrix`, and the columns of `axes`. Where two pairs cross is one thread's alone.
INLINE void turn_all(float *matrix, float *axes, const float *turns, int round, int n)
{
    const int pairs = pieces(n, 2);
    for (int first = threadIdx.x; first < pairs * pairs; first += TURNED * blockDim.x) {
        Turn down[TURNED], across[TURNED];
        int places[TURNED][4];
        float m[TURNED][4], v[TURNED][4];
        bool changes[TURNED], is_cleared[TURNED];
#pragma unroll
        for (int i = 0; i < TURNED; i++) {
            const int square = first + i * blockDim.x, row = min(square / pairs, pairs - 1), column = square % pairs;
            const Pair rows = pair_of(row, round, n), columns = pair_of(column, round, n);
            down[i] = {turns[row], turns[pairs + row]};
            across[i] = {turns[column], turns[pairs + column]};
            changes[i] = square < pairs * pairs && (down[i].sine != 0.0f || across[i].sine != 0.0f);
            is_cleared[i] = row == column;
#pragma unroll
            for (int j = 0; j < 4; j++) places[i][j] = (j / 2 ? rows.q : rows.p) * n + (j % 2 ? columns.q : columns.p);
        }
#pragma unroll
        for (int i = 0; i < TURNED; i++)
#pragma unroll
            for (int j = 0; j < 4; j++) {
                m[i][j] = changes[i] ? matrix[places[i][j]] : 0.0f;
                v[i][j] = changes[i] ? axes[places[i][j]] : 0.0f;
            }
#pragma unroll
        for (int i = 0; i < TURNED; i++) {
            if (!changes[i]) continue;
            rotate(down[i], m[i][0], m[i][2]), rotate(down[i], m[i][1], m[i][3]);
            rotate(across[i], m[i][0], m[i][1]), rotate(across[i], m[i][2], m[i][3]);
            rotate(across[i], v[i][0], v[i][1]), rotate(across[i], v[i][2], v[i][3]);
            if (is_cleared[i]) m[i][1] = m[i][2] = 0.0f;
#pragma unroll
            for (int j = 0; j < 4; j++) matrix[places[i][j]] = m[i][j], axes[places[i][j]] = v[i][j];
        }
    }
}

// Until a whole sweep over the pairs has found nothing to turn.
INLINE void diagonalize(float *matrix, float *axes, float *sizes, float *turns, int n)
{
    const int pairs = pieces(n, 2), rounds = (n - 1) | 1;
    for (int round = 0, quiet = 0; quiet < rounds && round < MOST_SWEEPS * rounds; round++, quiet++) {
        bool is_turning = false;
        for (int index = threadIdx.x; index < pairs; index += blockDim.x) {
            const Turn turn = turn_for(pair_of(index, round % rounds, n), matrix, sizes, n);
            turns[index] = turn.sine, turns[pairs + index] = turn.half_tangent;
            is_turning |= turn.sine != 0.0f;
        }
        if (__syncthreads_or(is_turning)) {
            turn_all(matrix, axes, turns, round % rounds, n);
            quiet = -1;
            __syncthreads();
        }
    }
}

INLINE void sort_by_diagonal(float *result, const float *axes, const float *matrix, int n)
{
    for (int column = threadIdx.x; column < n; column += blockDim.x) {
        const float own = matrix[column * (n + 1)];
        int rank = 0;
        for (int i = 0; i < n; i++) {
            const float other = matrix[i * (n + 1)];
            rank += other < own || (other == own && i < column);
        }
        for (int row = 0; row < n; row++) result[row * n + rank] = axes[row * n + column];
    }
}

// The matrix is seen along the last answer's axes, where it is nearly diagonal. Until the end `answer` serves as room.
FUNCTION void eigenvectors(const Word *call, int part)
{
    const int n = number(call, 0);
    const Word answer_at = address_of(call, 0, part), matrix_at = address_of(call, 2, part);
    const Word axes_at = matrix_at + (Word)sizeof(float) * n * n;
    float *const answer = global<float>(answer_at), *const matrix = global<float>(matrix_at);
    float *const axes = global<float>(axes_at), *const sizes = answer, *const turns = answer + n;
    const float *const given = operand(call, 1, part);
    if (n == 1) {
        if (threadIdx.x == 0) answer[0] = 1.0f;
        return;
    }
    orthonormalize(axes_at, answer_at, matrix_at, n);

    float scale = 1e-37f;
    for (int at = threadIdx.x; at < n * n; at += blockDim.x) scale = fmaxf(scale, fabsf(finite_or_zero(given[at])));
    scale = largest(scale);
    for (int at = threadIdx.x; at < n * n; at += blockDim.x) {
        const int row = at / n, column = at % n;
        matrix[at] = finite_or_zero(given[max(row, column) * n + min(row, column)]) / scale;  // as LAPACK reads it
    }
    __syncthreads();
    multiply_squares(answer_at, matrix_at, false, axes_at, n);
    multiply_squares(matrix_at, axes_at, true, answer_at, n);

    for (int column = threadIdx.x; column < n; column += blockDim.x) {
        float size = 0.0f;
        for (int i = 0; i < n; i++) {
            const float share = axes[i * n + column];
            size += share * share * (fabsf(finite_or_zero(given[i * (n + 1)])) / scale);
        }
        sizes[column] = size;
    }
    __syncthreads();
    diagonalize(matrix, axes, sizes, turns, n);
    sort_by_diagonal(answer, axes, matrix, n);
}

// ---- Work

INLINE void make(const Word *call, int part, int tile);

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
run(const Word *tickets, const Word *calls, const Word *tiles)
{
    const Word *const ticket = tickets + blockIdx.x * TICKET;
    int at = (int)__ldg(ticket + FIRST_CALL);
    for (int index = (int)__ldg(ticket + FIRST_TILE); index < (int)__ldg(ticket + END_TILE); index++) {
        for (; at < (int)__ldg(ticket + END_CALL); at += (int)__ldg(calls + at + 1)) {
            make(calls + at, (int)__ldg(ticket + PART), (int)__ldg(tiles + index));
            __syncthreads();
        }
        at = (int)__ldg(ticket + LATER_CALL);
    }
}

// ---- Programs
