// The attention core for any card, dtype and strides: mma.sync for half types, and otherwise multiply-adds.
#pragma once

#include "flash.cuh"

template <class T>
constexpr bool kOnTensorCores = sizeof(T) == 2 && kBuiltFor[0] >= 800;

// A block has OwnTiles tiles of 16 * Warps rows, and Streamed rows of two tensors pass at a time. `Ahead` is as
// for `start_copy`.
template <class T, int Depth, int OwnTiles, int Warps, int Streamed, bool Ahead = false>
struct WarpCore {
  using Value = T;
  using Tensor = Operand<T>;
  using A = Acc<T>;
  static constexpr bool kIsBuilt = true, kMma = kOnTensorCores<T>;
  static constexpr int kDepth = Depth, kOwn = 16 * Warps, kStreamed = Streamed, kThreads = 32 * Warps;
  static constexpr int kResident = 1;   // at least
  static constexpr int kTogether = 16;  // own rows that take or skip a step as one
  static constexpr int kPacks = Depth / kWidth<T>, kStages = kMma ? 2 : 1;

  template <int Rows>
  struct Tile {
    Pack<T> packs[Rows][kPacks + 1];  // the spare one puts neighbouring rows in different banks
  };

  struct Shared {
    Tile<kOwn> own[OwnTiles];
    Tile<Streamed> streamed[kStages][2];
  };

  // Missing rows are zeros, and so are the columns up to the next multiple of 16. No product reads further.
  template <int Rows, class Source>
  static KV_INLINE void fetch(Tile<Rows>& tile, const Source& source) {
    const int depth = source.tensor->depth;
    const bool in_packs = source.tensor->in_packs;
    const int64_t step = source.tensor->strides.column;
    if constexpr (kMma) {
      if (in_packs) {  // the usual case, spared the branches
#pragma unroll
        for (int first = 0; first < Rows; first += kThreads / 8) {
          const int line = first + threadIdx.x / 8;
          const T* row = source.row(line);
#pragma unroll
          for (int pack = 0; pack < kPacks; pack += 8) {
            const int column = (pack + threadIdx.x % 8) * kWidth<T>;
            start_copy<Ahead>(tile.packs[line][pack + threadIdx.x % 8].at, row + column, row && column < depth);
          }
        }
        return;
      }
    }
#pragma unroll 2
    for (int i = threadIdx.x; i < Rows * kPacks; i += kThreads) {
      const T* row = source.row(i / kPacks);
      const int column = i % kPacks * kWidth<T>;
      T* to = tile.packs[i / kPacks][i % kPacks].at;
      if (column / 16 * 16 >= depth) continue;
      if (!row || column >= depth) {
        store_aligned(to, Pack<T>{});
      } else if (in_packs) {
        start_copy(to, row + column);
      } else {
#pragma unroll 1
        for (int j = 0; j < kWidth<T>; ++j) to[j] = column + j < depth ? row[(column + j) * step] : T{};
      }
    }
  }

  // Calls work(step, own tiles, streamed tiles) for each step. `streamed(step)` is the pair of its sources.
  template <class Own, class Sources, class Work>
  static KV_INLINE void sweep(const Pair<Own>& own, int64_t steps, Sources streamed, Work work) {
    extern __shared__ uint4 tile_words[];
    Shared& shared = *reinterpret_cast<Shared*>(tile_words);
    if (steps == 0) return;
    fetch(shared.own[0], own.first);
    if constexpr (OwnTiles == 2) fetch(shared.own[1], own.second);
    // A stage is filled again as soon as it is done with, so that copies are under way while the next is awaited.
#pragma unroll 1
    for (int64_t step = -kStages; step < steps; ++step) {
      auto& tiles = shared.streamed[(step + kStages) % kStages];
      if (step >= 0) {
        await_groups_of_copies<kStages - 1>();
        __syncthreads();
        work(step, shared.own, tiles);
        __syncthreads();
      }
      if (step + kStages < steps) {
        const auto sources = streamed(step + kStages);
        fetch(tiles[0], sources.first);
        fetch(tiles[1], sources.second);
      }
      end_group_of_copies();
    }
  }

  template <int N>
  static KV_INLINE void add_eight_columns(float (&sums)[N], int first, const unsigned (&left)[4],
                                          const unsigned* right) {
    float four[4] = {sums[first], sums[first + 1], sums[first + 2], sums[first + 3]};
    mma<T>(four, left, right);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[first + i] = four[i];
  }

  template <int Pending, int N>
  static KV_INLINE void await(A (&)[N]) {}

  static KV_INLINE void score(A (&sums)[Streamed / 2], const Tile<kOwn>& own, const Tile<Streamed>& other, int depth) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (A& sum : sums) sum = 0;
    if constexpr (kMma) {
#pragma unroll 2
      for (int k = 0; 16 * k < depth; ++k) {
        unsigned left[4], right[4];
        load_matrices<false>(left, &own.packs[threadIdx.x / 32 * 16 + lane % 16][2 * k + lane / 16]);
#pragma unroll
        for (int j = 0; j < Streamed / 16; ++j) {
          load_matrices<false>(right, &other.packs[16 * j + lane / 16 * 8 + lane % 8][2 * k + lane / 8 % 2]);
          add_eight_columns(sums, 8 * j, left, right);
          add_eight_columns(sums, 8 * j + 4, left, right + 2);
        }
      }
    } else {
#pragma unroll 1
      for (int k = 0; k * kWidth<T> < depth; ++k) {
        const Pack<T> left[2] = {own.packs[own_row(0)][k], own.packs[own_row(1)][k]};
#pragma unroll
        for (int i = 0; i < Streamed / 2; ++i) {
          const Pack<T> right = other.packs[column_of(i)][k];
          A sum = sums[i];
#pragma unroll
          for (int j = 0; j < kWidth<T>; ++j) sum = fused(left[half_of(i)][j], right[j], sum);
          sums[i] = sum;
        }
      }
    }
  }

  static KV_INLINE void weigh(A (&sums)[Depth / 2], const A (&weights)[Streamed / 2], const Tile<Streamed>& other,
                              int depth) {
    const int lane = threadIdx.x % 32;
    if constexpr (kMma) {
      unsigned left[Streamed / 16][4], right[4];
#pragma unroll
      for (int k = 0; k < Streamed / 16; ++k) as_operand<T>(left[k], weights, k);
#pragma unroll
      for (int j = 0; j < Depth / 16; ++j) {
        if (16 * j >= depth) break;
#pragma unroll
        for (int k = 0; k < Streamed / 16; ++k) {
          load_matrices<true>(right, &other.packs[16 * k + lane % 16][2 * j + lane / 16]);
          add_eight_columns(sums, 8 * j, left[k], right);
          add_eight_columns(sums, 8 * j + 4, left[k], right + 2);
        }
      }
    } else {
      // In turn, the weights of each of the four threads that share these rows.
#pragma unroll 1
      for (int distance = 0; distance < 4; ++distance) {
#pragma unroll
        for (int i = 0; i < Streamed / 2; i += 4) {
          A theirs[4];
#pragma unroll
          for (int e = 0; e < 4; ++e) theirs[e] = shuffle_xor(weights[i + e], distance);
          const int row = 2 * i + (lane % 4 ^ distance) * 2;
#pragma unroll
          for (int j = 0; j < Depth / 2; j += 4) {
            if (2 * j >= depth) break;
#pragma unroll
            for (int next = 0; next < 2; ++next) {
              const auto pair = *reinterpret_cast<const Pack<T, 2>*>(&other.packs[row + next][0].at[0] + column_of(j));
#pragma unroll
              for (int e = 0; e < 4; ++e) sums[j + e] = fused(theirs[e / 2 * 2 + next], pair[e % 2], sums[j + e]);
            }
          }
        }
      }
    }
  }
};

// Tiles that fit in 99 KiB of shared memory, the least that a card from sm_80 on has.
template <class T, int Depth>
constexpr int kWarpsFor = Depth * sizeof(T) <= 512 ? 4 : Depth * sizeof(T) <= 1024 ? 2 : 1;

template <class T>
constexpr int streamed_rows(int depth, int own_tiles) {
  if (kOnTensorCores<T>) return depth * own_tiles <= 128 ? 64 : depth * own_tiles <= 256 ? 32 : 16;
  return depth * sizeof(T) <= 256 ? 32 : depth * sizeof(T) <= 1024 ? 16 : 8;
}

template <class T, int Depth, int OwnTiles>
using PortableCore = WarpCore<T, Depth, OwnTiles, kWarpsFor<T, Depth>, streamed_rows<T>(Depth, OwnTiles)>;

// For small heads of a few tokens, where all warps but one of any other core would be idle.
template <class T, int OwnTiles>
using SlightCore = WarpCore<T, 64, OwnTiles, 1, kOnTensorCores<T> ? 16 : 8>;
