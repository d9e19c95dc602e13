// The negacyclic transform, its inverse and the fused product, in OpenCL C 1.2.
//
// A row is one polynomial modulo one prime q, and row r belongs to prime r % limb_count. The stage
// at bit b pairs the coefficients whose indices differ in that bit. The forward transform goes
// from the top bit down (Cooley-Tukey), and the inverse back up (Gentleman-Sande).
//
// A work item keeps 2^width coefficients in registers: those whose indices differ only in the bits
// [low, low + width), which we call its window. It runs the stages of those bits with no one's
// help, and then trades coefficients through work-group memory to move the window.
//
// schedule.py sets these, and FORWARD, INVERSE or PRODUCT to say which kernels it wants:
//   WORD_BITS   32 or 64, with q < 2^(WORD_BITS - 2) so that 4q fits a word
//   LOG_DEGREE  coefficients in a row
//   LOG_TILE    coefficients that go through work-group memory together: the row, if it fits
//   WIDTH       the window's bits within a tile
//   LOG_GROUP   work items in a group, which takes several tiles if they are small
//   PASS_WIDTH  the window's bits in a pass over global memory, for the stages above a tile

#if WORD_BITS == 32
typedef uint word;
typedef uint2 Multiplier;  // x is a residue w, and y is floor(w * 2^WORD_BITS / q)
#else
typedef ulong word;
typedef ulong2 Multiplier;
#endif

// Registers can only hold an array whose every index is known when compiling.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

#define DEGREE (1u << LOG_DEGREE)
#define HELD (1u << WIDTH)
#define GROUP (1u << LOG_GROUP)
#define TOP (LOG_TILE - WIDTH)  // the highest window, in which neighbours hold adjacent words
#define TILE_KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

typedef struct {
  word q;
  word q_inverse;             // modulo 2^WORD_BITS
  Multiplier scale;           // 1 / N, and in a product also 2^WORD_BITS, for `montgomery`
  Multiplier scaled_twiddle;  // scale times the twiddle of the inverse's last stage
} Limb;

// What every kernel takes first. Entry k of a prime's N twiddles is root^rev(k).
#define TABLES \
  global const Limb* restrict limbs, global const Multiplier* restrict twiddles, uint limb_count

// Takes [0, 2 * bound), returns [0, bound).
INLINE word fold(word x, word bound) { return min(x, x - bound); }

INLINE word high_product(word a, word b) {
#if WORD_BITS == 32
  return (ulong)a * b >> 32;  // Compilers for CPUs vectorise this, but not every mul_hi.
#else
  return mul_hi(a, b);
#endif
}

// x * w by Shoup's method. Takes any x, returns [0, 2q).
INLINE word shoup(word x, Multiplier w, word q) { return x * w.x - high_product(x, w.y) * q; }

// a * b / 2^WORD_BITS. Takes [0, 2q), so that the high word of a * b is below q; returns (0, 2q).
INLINE word montgomery(word a, word b, Limb limb) {
  return high_product(a, b) - high_product(a * b * limb.q_inverse, limb.q) + limb.q;
}

// The first index that an item holds: its number, with `width` zero bits put in at `low`.
INLINE uint first_held(uint item, uint low, uint width) {
  return (item >> low << (low + width)) | (item & ((1u << low) - 1));
}

// The lowest `count` stages of a window, where x[j] is coefficient first + (j << low) of its row.
// Takes and returns [0, 4q).
INLINE void forward_stages(word* x, uint first, uint low, uint width, uint count,
                           global const Multiplier* twiddles, word q) {
  UNROLL for (uint done = 0; done < width; ++done) {
    const uint bit = width - 1 - done;
    if (bit >= count) continue;
    global const Multiplier* w = twiddles + ((DEGREE + first) >> (low + bit + 1));
    UNROLL for (uint pair = 0; pair < 1u << (width - 1); ++pair) {
      const uint j = first_held(pair, bit, 1), k = j + (1u << bit);
      const word a = fold(x[j], 2 * q), b = shoup(x[k], w[pair >> bit], q);
      x[j] = a + b;
      x[k] = a - b + 2 * q;
    }
  }
}

// Undoes `forward_stages`. Takes and returns [0, 2q), but the row's last stage scales and returns
// [0, q). A stage's inverse twiddles are its forward ones, negated and in the opposite order.
INLINE void inverse_stages(word* x, uint first, uint low, uint width, uint count,
                           global const Multiplier* twiddles, Limb limb) {
  const word q = limb.q;
  UNROLL for (uint bit = 0; bit < width; ++bit) {
    if (bit >= count) continue;
    global const Multiplier* w = twiddles + ((2 * DEGREE - 1 - first) >> (low + bit + 1));
    const bool is_last = bit == width - 1 && low + width == LOG_DEGREE;
    UNROLL for (uint pair = 0; pair < 1u << (width - 1); ++pair) {
      const uint j = first_held(pair, bit, 1), k = j + (1u << bit);
      const word sum = x[j] + x[k], difference = x[k] - x[j] + 2 * q;
      x[j] = is_last ? fold(shoup(sum, limb.scale, q), q) : fold(sum, 2 * q);
      x[k] = is_last ? fold(shoup(difference, limb.scaled_twiddle, q), q)
                     : shoup(difference, *(w - (pair >> bit)), q);
    }
  }
}

// Where an index lies in work-group memory. In every window, 32 neighbouring items then use 32
// different banks. It is linear: slot(a ^ b) = slot(a) ^ slot(b).
INLINE uint slot(uint index) { return index ^ (index >> WIDTH & 31); }

// Moves the window. One barrier is enough, since an item writes only the slots that it last read.
INLINE void exchange(word* x, local word* shared, uint from, uint to) {
  if (from == to) return;
  const uint source = slot(first_held(get_local_id(0), from, WIDTH));
  UNROLL for (uint j = 0; j < HELD; ++j) shared[source ^ slot(j << from)] = x[j];
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint target = slot(first_held(get_local_id(0), to, WIDTH));
  UNROLL for (uint j = 0; j < HELD; ++j) x[j] = shared[target ^ slot(j << to)];
}

// This item's first index in its row, in the window at `low`.
INLINE uint first_in_row(uint low, uint width) {
  return first_held(get_global_id(0), low, width) % DEGREE;
}

INLINE uint own_row(uint width) { return get_global_id(0) >> (LOG_DEGREE - width); }

// Windows lie at TOP, TOP - WIDTH and so on. The last lies at 0, and may have fewer stages left.
#define UPPER_WINDOWS ((LOG_TILE - 1) / WIDTH)
#define LAST_STAGES (LOG_TILE - UPPER_WINDOWS * WIDTH)

INLINE uint window(uint number) { return number < UPPER_WINDOWS ? TOP - number * WIDTH : 0; }

// A tile's stages, from the window at TOP to the one at 0.
INLINE void forward_tile(word* x, local word* shared, global const Multiplier* twiddles, word q) {
  UNROLL for (uint n = 0; n < UPPER_WINDOWS; ++n) {
    forward_stages(x, first_in_row(window(n), WIDTH), window(n), WIDTH, WIDTH, twiddles, q);
    exchange(x, shared, window(n), window(n + 1));
  }
  forward_stages(x, first_in_row(0, WIDTH), 0, WIDTH, LAST_STAGES, twiddles, q);
}

INLINE void inverse_tile(word* x, local word* shared, global const Multiplier* twiddles,
                         Limb limb) {
  inverse_stages(x, first_in_row(0, WIDTH), 0, WIDTH, LAST_STAGES, twiddles, limb);
  UNROLL for (uint done = 0; done < UPPER_WINDOWS; ++done) {
    const uint n = UPPER_WINDOWS - 1 - done;
    exchange(x, shared, window(n + 1), window(n));
    inverse_stages(x, first_in_row(window(n), WIDTH), window(n), WIDTH, WIDTH, twiddles, limb);
  }
}

INLINE void load(word* x, global const word* rows, uint row, uint low, uint width) {
  global const word* first = rows + row * DEGREE + first_in_row(low, width);
  UNROLL for (uint j = 0; j < 1u << width; ++j) x[j] = first[j << low];
}

INLINE void store(const word* x, global word* rows, uint row, uint low, uint width) {
  global word* first = rows + row * DEGREE + first_in_row(low, width);
  UNROLL for (uint j = 0; j < 1u << width; ++j) first[j << low] = x[j];
}

// In the kernels on tiles, the last group may have items beyond the last row. They must meet the
// barriers, so they work on zeros.

#ifdef FORWARD
// In place. Takes [0, 4q), returns [0, q).
TILE_KERNEL forward_tiles(TABLES, global word* rows, uint row_count) {
  local word shared[GROUP * HELD];
  const uint row = own_row(WIDTH), prime = row % limb_count;
  const word q = limbs[prime].q;
  word x[HELD] = {0};
  if (row < row_count) load(x, rows, row, TOP, WIDTH);
  forward_tile(x, shared, twiddles + prime * DEGREE, q);
  UNROLL for (uint j = 0; j < HELD; ++j) x[j] = fold(fold(x[j], 2 * q), q);
  exchange(x, shared, 0, TOP);
  if (row < row_count) store(x, rows, row, TOP, WIDTH);
}
#endif

#ifdef INVERSE
// In place, with the bounds of `inverse_stages`.
TILE_KERNEL inverse_tiles(TABLES, global word* rows, uint row_count) {
  local word shared[GROUP * HELD];
  const uint row = own_row(WIDTH), prime = row % limb_count;
  word x[HELD] = {0};
  if (row < row_count) load(x, rows, row, TOP, WIDTH);
  exchange(x, shared, TOP, 0);
  inverse_tile(x, shared, twiddles + prime * DEGREE, limbs[prime]);
  if (row < row_count) store(x, rows, row, TOP, WIDTH);
}
#endif

#ifdef PRODUCT
// Transforms, multiplies and transforms back, with no trip to global memory between. Polynomial i
// of the result is a[sources[i].x] times b[sources[i].y]. PRODUCT is 1 if b is in NTT form.
TILE_KERNEL product_tiles(TABLES, global word* restrict rows, uint row_count,
                          global const word* restrict a, global const word* restrict b,
                          global const uint2* restrict sources) {
  local word shared[GROUP * HELD];
  const uint row = own_row(WIDTH), prime = row % limb_count;
  const Limb limb = limbs[prime];
  twiddles += prime * DEGREE;
  word x[HELD] = {0}, y[HELD] = {0};
  if (row < row_count) {
    const uint2 source = sources[row / limb_count] * limb_count + prime;
    load(x, a, source.x, TOP, WIDTH);
    load(y, b, source.y, TOP, WIDTH);
  }
  forward_tile(x, shared, twiddles, limb.q);
  barrier(CLK_LOCAL_MEM_FENCE);  // y starts in other slots than x ended in.
#if PRODUCT == 1
  exchange(y, shared, TOP, 0);
#else
  forward_tile(y, shared, twiddles, limb.q);
#endif
  UNROLL for (uint j = 0; j < HELD; ++j) {
    x[j] = montgomery(fold(x[j], 2 * limb.q), fold(y[j], 2 * limb.q), limb);
  }
  inverse_tile(x, shared, twiddles, limb);
  if (row < row_count) store(x, rows, row, TOP, WIDTH);
}
#endif

#if LOG_TILE < LOG_DEGREE
// The stages of the window at `low`, in place. Neighbours hold adjacent words, as low >= LOG_TILE.

#ifndef INVERSE
kernel void forward_pass(TABLES, global word* rows, uint low) {
  const uint row = own_row(PASS_WIDTH), prime = row % limb_count;
  word x[1 << PASS_WIDTH];
  load(x, rows, row, low, PASS_WIDTH);
  forward_stages(x, first_in_row(low, PASS_WIDTH), low, PASS_WIDTH, PASS_WIDTH,
                 twiddles + prime * DEGREE, limbs[prime].q);
  store(x, rows, row, low, PASS_WIDTH);
}
#endif

#ifndef FORWARD
kernel void inverse_pass(TABLES, global word* rows, uint low) {
  const uint row = own_row(PASS_WIDTH), prime = row % limb_count;
  word x[1 << PASS_WIDTH];
  load(x, rows, row, low, PASS_WIDTH);
  inverse_stages(x, first_in_row(low, PASS_WIDTH), low, PASS_WIDTH, PASS_WIDTH,
                 twiddles + prime * DEGREE, limbs[prime]);
  store(x, rows, row, low, PASS_WIDTH);
}
#endif
#endif
