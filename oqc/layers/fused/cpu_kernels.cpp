// The kernels of `gated_conv_cpu`, which gives the shapes and defines OQC_SCALAR and OQC_TAPS.
// They take one image and one vector of channels at a time. At 8×8, that fits into the first-level cache.
#include <ATen/cpu/vec/vec.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace {

using scalar_t = OQC_SCALAR;
using Vec = at::vec::Vectorized<float>;
using at::vec::fmadd;

constexpr int TAPS = OQC_TAPS, BIAS_AFTER = TAPS, BIAS_BEFORE = TAPS + 1, ENTRIES = TAPS + 2;
// Nine taps are a 3×3 filter. Fewer are a causal filter along a text, which is an image of one row.
constexpr bool CAUSAL = TAPS < 9;
constexpr int BORDER = CAUSAL ? TAPS - 1 : 1;  // columns of zeros on each side

// Where the input of tap k lies, seen from the output.
constexpr int64_t reach(int k, int64_t pitch) { return CAUSAL ? k - BORDER : (k / 3 - 1) * pitch + k % 3 - 1; }

constexpr int64_t CHANNELS_A_THREAD = 128;  // at a time, so that a small batch keeps many cores busy

// In the order that `_launch` gives.
struct Shape {
  int64_t groups, chunks, batch, rows, columns, hidden, convolutions, gelu, images_a_task, threads;
};

// Where one vector of channels of one image lies in a tensor, and how far away the next image is.
struct Slice {
  int64_t start, stride, lanes, to_next_image;
};

// The same channels in the gate, in the value and in b. Their gradients lie as they do.
struct Slices {
  Slice gate, value, b;
};

// A vector for each pixel, inside a border of zeros.
class Tile {
 public:
  explicit Tile(const Shape& shape)
      : rows(shape.rows), columns(shape.columns), pitch(columns + 2 * BORDER), pixels((rows + 2) * pitch, Vec(0.f)) {}

  Vec& operator[](int64_t place) { return pixels[place]; }

  // Calls `action` with each pixel's place in the tile and its number in the image.
  template <typename Action>
  C10_ALWAYS_INLINE void each(Action action) const {
    const int64_t height = rows, width = columns;
    for (int64_t row = 0; row < height; row++)
      for (int64_t column = 0; column < width; column++)
        action((row + 1) * (width + 2 * BORDER) + column + BORDER, row * width + column);
  }

  const int64_t rows, columns, pitch;

 private:
  std::vector<Vec> pixels;
};

template <typename T>
C10_ALWAYS_INLINE Vec read(const T* address, int64_t lanes) {
  return at::vec::convert<float>(at::vec::Vectorized<T>::loadu(address, lanes));
}

template <typename T>
C10_ALWAYS_INLINE void write(T* address, int64_t lanes, Vec value) {
  at::vec::convert<T>(value).store(address, lanes);
}

#if defined(CPU_CAPABILITY_AVX512) && defined(__AVX512BF16__)
// ATen moves bfloat16 in 64 bytes, which nearly always span two cache lines, and it rounds in software.
C10_ALWAYS_INLINE Vec read(const c10::BFloat16* address, int64_t lanes) {
  const __m512i widened = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1 << lanes) - 1, address));
  return _mm512_castsi512_ps(_mm512_slli_epi32(widened, 16));
}

C10_ALWAYS_INLINE void write(c10::BFloat16* address, int64_t lanes, Vec value) {
  _mm256_mask_storeu_epi16(address, (1 << lanes) - 1, (__m256i)_mm512_cvtneps_pbh(value));
}
#endif

// A tile has more streams than the hardware follows, so each access fetches the same place of the next image.
C10_ALWAYS_INLINE Vec load(const scalar_t* tensor, Slice slice, int64_t pixel) {
  const scalar_t* address = tensor + slice.start + pixel * slice.stride;
  __builtin_prefetch(address + slice.to_next_image, 0, 2);
  return read(address, slice.lanes);
}

C10_ALWAYS_INLINE void store(scalar_t* tensor, Slice slice, int64_t pixel, Vec value) {
  scalar_t* address = tensor + slice.start + pixel * slice.stride;
  __builtin_prefetch(address + slice.to_next_image, 1, 2);
  write(address, slice.lanes, value);
}

struct Activated {
  Vec value, slope;
};

struct SiLU {
  C10_ALWAYS_INLINE Activated operator()(Vec x) const {
    const Vec s = (Vec(1.f) + x.neg().exp_u20()).reciprocal();
    return {x * s, s * fmadd(x, Vec(1.f) - s, Vec(1.f))};
  }
};

// x·Φ(x), with Φ to 1e-7 from formula 26.2.17 of Abramowitz and Stegun. Value and slope share its one exponential.
struct GELU {
  C10_ALWAYS_INLINE Activated operator()(Vec x) const {
    const Vec density = Vec(0.39894228f) * (Vec(-0.5f) * x * x).exp_u20();
    const Vec t = fmadd(Vec(0.2316419f), x.abs(), Vec(1.f)).reciprocal();
    Vec series(1.330274429f);
    for (float c : {-1.821255978f, 1.781477937f, -0.356563782f, 0.319381530f}) series = fmadd(series, t, Vec(c));
    const Vec tail = density * series * t, below = Vec::blendv(tail, Vec(1.f) - tail, x > Vec(0.f));
    return {x * below, fmadd(x, density, below)};
  }
};

// The pixels in reach of `centre`, weighted. The rows are summed apart, so that none waits for another.
C10_ALWAYS_INLINE Vec filtered(const Vec* centre, int64_t pitch, const Vec* w) {
  if constexpr (CAUSAL) {
    Vec sum = centre[reach(0, pitch)] * w[0];
    for (int k = 1; k < TAPS; k++) sum = fmadd(centre[reach(k, pitch)], w[k], sum);
    return sum;
  }
  auto row = [&](const Vec* x, const Vec* v) { return fmadd(x[1], v[2], fmadd(x[0], v[1], x[-1] * v[0])); };
  return row(centre - pitch, w) + row(centre, w + 3) + row(centre + pitch, w + 6);
}

// The gate or the value: the convolution's input, and its output, which `backward` replaces by its gradient.
struct Branch {
  Tile input, output;

  explicit Branch(const Shape& shape) : input(shape), output(shape) {}

  void forward(const scalar_t* z, Slice slice, const float* filter, int64_t hidden) {
    Vec w[ENTRIES];
    for (int k = 0; k < ENTRIES; k++) w[k] = Vec::loadu(filter + k * hidden, slice.lanes);
    Vec *x = &input[0], *y = &output[0];
    const int64_t pitch = input.pitch;
    input.each([&](int64_t at, int64_t pixel) { x[at] = load(z, slice, pixel) + w[BIAS_BEFORE]; });
    input.each([&](int64_t at, int64_t) { y[at] = filtered(x + at, pitch, w) + w[BIAS_AFTER]; });
  }

  void backward(scalar_t* dz, Slice slice, const float* filter, float* d_filter, int64_t hidden) {
    Vec flipped[TAPS], dw[ENTRIES];
    for (int k = 0; k < TAPS; k++) flipped[k] = Vec::loadu(filter + (TAPS - 1 - k) * hidden, slice.lanes);
    for (int k = 0; k < ENTRIES; k++) dw[k] = Vec(0.f);
    const Vec *x = &input[0], *dy = &output[0];
    const int64_t pitch = input.pitch;
    input.each([&](int64_t at, int64_t pixel) {
      const Vec dx = filtered(dy + at + (CAUSAL ? BORDER : 0), pitch, flipped);  // a flipped causal filter looks ahead
      dw[BIAS_BEFORE] += dx;
      store(dz, slice, pixel, dx);
    });
    input.each([&](int64_t at, int64_t) {
      dw[BIAS_AFTER] += dy[at];
      for (int k = 0; k < TAPS; k++) dw[k] = fmadd(dy[at], x[at + reach(k, pitch)], dw[k]);
    });
    for (int k = 0; k < ENTRIES; k++) {
      float* sum = d_filter + k * hidden;
      (Vec::loadu(sum, slice.lanes) + dw[k]).store(sum, slice.lanes);
    }
  }
};

// Convolves the gate and perhaps the value for each image and vector of channels, and then calls `finish` with them.
template <typename Finish>
void convolve(const Shape& shape, const scalar_t* gates, const scalar_t* values, const float* filters, Finish finish) {
  const int64_t hidden = shape.hidden, size = hidden / shape.groups, pixels = shape.rows * shape.columns;
  const int64_t tasks = (shape.batch + shape.images_a_task - 1) / shape.images_a_task;
  // A block is a run of channels that lie side by side in both the gate and the value.
  const int64_t chunks = shape.chunks, piece = hidden / (chunks * chunks), block = std::gcd(size, piece);
#pragma omp parallel num_threads(shape.threads)
  {
    Branch gate(shape), value(shape);
#pragma omp for collapse(3)
    for (int64_t task = 0; task < tasks; task++)
      for (int64_t start = 0; start < hidden; start += block)
        for (int64_t begin = 0; begin < block; begin += CHANNELS_A_THREAD) {
          const int64_t first = task * shape.images_a_task, last = std::min(first + shape.images_a_task, shape.batch);
          const int64_t end = std::min(begin + CHANNELS_A_THREAD, block);
          const int64_t linear = start / piece / chunks, chunk = start / piece % chunks;
          const int64_t group = start / size, in_gate = start % size;
          const int64_t in_value = (chunk * chunks + linear) * piece + start % piece;
          for (int64_t image = first; image < last; image++)
            for (int64_t offset = begin; offset < end; offset += Vec::size()) {
              const int64_t channel = start + offset, lanes = std::min<int64_t>(Vec::size(), end - offset);
              const Slices slices{{(group * shape.batch + image) * pixels * size + in_gate + offset, size, lanes,
                                   pixels * size},
                                  {image * pixels * hidden + in_value + offset, hidden, lanes, pixels * hidden},
                                  {image * pixels * hidden + channel, hidden, lanes, pixels * hidden}};
              gate.forward(gates, slices.gate, filters + channel, hidden);
              if (shape.convolutions == 2)
                value.forward(values, slices.value, filters + ENTRIES * hidden + channel, hidden);
              if (shape.gelu)
                finish(GELU(), gate, value, slices, task, channel);
              else
                finish(SiLU(), gate, value, slices, task, channel);
            }
        }
  }
}

}  // namespace

// `values` is null for a host with one branch.
extern "C" void forward(const Shape* shape, const scalar_t* gates, const scalar_t* values, const float* filters,
                        scalar_t* b) {
  const bool both = shape->convolutions == 2;
  auto finish = [&](auto activation, Branch& gate, Branch& value, Slices slices, int64_t, int64_t) {
    const Vec *g = &gate.output[0], *v = &value.output[0];
    gate.output.each([&](int64_t at, int64_t pixel) {
      const Vec factor = both ? v[at] : values ? load(values, slices.value, pixel) : Vec(1.f);
      store(b, slices.b, pixel, activation(g[at]).value * factor);
    });
  };
  convolve(*shape, gates, values, filters, finish);
}

extern "C" void backward(const Shape* shape, const scalar_t* gates, const scalar_t* values, const float* filters,
                         const scalar_t* db, scalar_t* d_gates, scalar_t* d_values, float* partial_sums) {
  const int64_t hidden = shape->hidden, second = ENTRIES * hidden;
  const bool both = shape->convolutions == 2;
  auto finish = [&](auto activation, Branch& gate, Branch& value, Slices slices, int64_t task, int64_t channel) {
    Vec *g = &gate.output[0], *v = &value.output[0];
    gate.output.each([&](int64_t at, int64_t pixel) {
      const Vec factor = both ? v[at] : values ? load(values, slices.value, pixel) : Vec(1.f);
      const Vec grad = load(db, slices.b, pixel);
      const Activated a = activation(g[at]);
      g[at] = grad * factor * a.slope;
      if (both)
        v[at] = grad * a.value;
      else if (values)
        store(d_values, slices.value, pixel, grad * a.value);
    });
    float* sums = partial_sums + task * shape->convolutions * second + channel;
    gate.backward(d_gates, slices.gate, filters + channel, sums, hidden);
    if (both) value.backward(d_values, slices.value, filters + second + channel, sums + second, hidden);
  };
  convolve(*shape, gates, values, filters, finish);
}
