// Chooses how to cut a product of plain matrices into tiles on Hopper, from a model of its time.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "product_hopper.cuh"

namespace hopper {

struct Cut {
  int rows, columns;
  int pair = 1, splits = 1, parts = 1;
  bool turned = false;  // the functions below then take the turned product
  int depth = kBox;     // of a step, which takes 128 bytes of each line

  int64_t row_tiles(const Product& p) const { return ceil_div(p.rows.size, rows * pair); }
  int64_t column_tiles(const Product& p) const { return ceil_div(p.columns.size, columns); }
  int64_t clusters(const Product& p) const { return p.batch.size * row_tiles(p) * column_tiles(p) * parts; }
  int64_t blocks(const Product& p) const { return clusters(p) * pair * splits; }
  int64_t steps(const Product& p) const { return ceil_div(p.depth.size, depth * splits * parts); }

  // In ns, as are the times below. A step waits for its products or for its lines.
  double step_time(const Product& p) const {
    const Step down = digit_of(p, p.rows).step, across = digit_of(p, p.columns).step, deep = digit_of(p, p.depth).step;
    const bool splits_sectors = (std::max(down.a, deep.a) | std::max(across.b, deep.b)) * (128 / depth) % 32;
    const double multiplying = (depth == kBox ? 2.35 : 3.0) * rows / 128 * (std::max(columns, 68) + 12);
    const int64_t lines = lesser(rows, p.rows.size);
    if (splits_sectors) return std::max(multiplying, 2.3 * (lines + columns / pair));
    // Turned, the blocks that share lines of the long operand start far apart, and so do not fetch them together.
    const bool rereads = turned && column_tiles(p) > 1;
    const double fetching = (rereads ? 1.7 : 1.3) * lines + (rereads || pair > 1 ? 1.05 : 1.15) * columns;
    return std::max({135., multiplying, fetching});
  }

  // Lines come from memory once, and cross L2 for each of the first few clusters that read them. Each further reading
  // costs only power.
  double reading_time(const Product& p) const {
    const double m = p.rows.size, n = p.columns.size, bytes = double(p.batch.size) * p.depth.size * (128 / depth);
    return bytes * ((m + n) / 4400 + (m * lesser(column_tiles(p), 3) + n * lesser(row_tiles(p), 3)) / 16000);
  }
  double power_time(const Product& p) const {
    return double(clusters(p)) * splits * steps(p) * (rows * pair + columns) * 128 / 1e6;
  }

  // Fitted to timings of 104 shapes on an H100 and 8 on an H200. On those its choice is 1% from the best on average.
  double time(const Product& p, int processors) const {
    // Clusters of more than two do not find room on all multiprocessors.
    const int64_t waves = ceil_div(blocks(p), pair * splits > 2 ? processors * 3 / 4 : processors);
    const double rest = 200 + rows * columns / (turned ? 9. : 12.) + (splits > 1 ? 500 + 300 * splits + rows * columns / 5. : 0);
    const double working = waves * (steps(p) * step_time(p) + rest), reading = reading_time(p);
    const double overlapped = std::sqrt(std::hypot(working * working, reading * reading));
    return overlapped + power_time(p) + (pair > 1 ? 420 : 0) + (parts > 1 ? 4500 : 0);
  }
};

// With a and b in each other's places.
inline Product turned(Product p) {
  std::swap(p.rows, p.columns);
  for (Digit& digit : p.digits) std::swap(digit.step.a, digit.step.b);
  return p;
}

// Calls `consider` with each way for blocks to share tiles of one size.
template <class Job, class Consider>
void for_each_sharing(Cut cut, const Product& p, int processors, Consider consider) {
  consider(cut);
  // With an odd count of row tiles, one block of a pair would be idle. A transposed b comes in whole boxes.
  const bool halves = Job::kIsScaled ? cut.columns == 256 : digit_of(p, p.depth).step.b == 1 || cut.columns % 128 == 0;
  if (halves && cut.row_tiles(p) % 2 == 0) consider(Cut{cut.rows, cut.columns, 2, 1, 1, cut.turned, cut.depth});
  if (cut.columns > 192 || cut.blocks(p) > processors / 2) return;
  for (cut.splits = 2; cut.splits <= 8; cut.splits *= 2) consider(cut);
  cut.splits = 1;
  cut.parts = int(lesser(processors / cut.blocks(p), p.splits));
  if (!cut.turned) consider(cut);
}

template <class Job>
Cut best_cut(const Product& given, int processors, int widest, bool may_turn) {
  Cut best{};
  double least = INFINITY;
  for (int turns = 0; turns <= may_turn; ++turns) {
    const Product p = turns ? turned(given) : given;
    const int unit = Job::kIsScaled || digit_of(p, p.depth).step.b != 1 ? kBox : 16;
    for (int rows : {64, 128}) {
      for (int columns = unit; columns <= lesser(widest, 3 * rows); columns += unit) {
        if (Job::kIsScaled && columns != 64 && (rows == 64 || columns == 192)) continue;  // as in its `kTakes`
        for_each_sharing<Job>({rows, columns, 1, 1, 1, turns == 1, Job::kDepth}, p, processors, [&](const Cut& cut) {
          if (const double time = cut.time(p, processors); time < least) best = cut, least = time;
        });
      }
    }
  }
  return best;
}

// The search takes longer than a launch, so each thread remembers its last answers.
template <class Job>
Cut known_cut(const Product& p, int processors, int widest, bool may_turn) {
  const Step down = digit_of(p, p.rows).step, across = digit_of(p, p.columns).step, deep = digit_of(p, p.depth).step;
  thread_local std::map<std::array<int64_t, 12>, Cut> known;
  if (known.size() >= 4096) known.clear();
  Cut& cut = known[{p.batch.size, p.rows.size, p.columns.size, p.depth.size, p.splits, down.a, deep.a, across.b, deep.b,
                    processors, widest, may_turn}];
  if (!cut.rows) cut = best_cut<Job>(p, processors, widest, may_turn);
  return cut;
}

}  // namespace hopper
