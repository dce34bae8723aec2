// What feeds a warp's tensor cores, and their product: asynchronous copies, and a warp's matrices.
#pragma once
#include "access.h"
#include "shared_addresses.h"

namespace kv {

void require_aligned(const volatile void* pointer, size_t alignment) { require_alignment(Address(pointer), alignment, KV_CALLER); }

void async_copy(void* to, const void* from, size_t bytes, size_t bytes_read) {
  const Address site = KV_CALLER;
  bytes_read = std::min(bytes, bytes_read);
  require_alignment(Address(to), bytes, site);
  if (bytes_read) require_alignment(Address(from), bytes, site), access<races::read>(from, bytes_read, false, site);
  copies::issuing = true;
  access<races::write>(to, bytes, true, site);
  copies::issuing = false;
  memcpy(to, from, bytes_read);
  memset(static_cast<char*>(to) + bytes_read, 0, bytes - bytes_read);
  if (!run.settings.sanitize || !races::watching || !is_shared(to)) return;
  copies::Queue& queue = copies::own_queue();
  copies::mark(queue.copies.emplace_back(copies::Copy{shared::home(Address(to)), bytes, queue.committed, site}), 1);
  copies::sites.insert(races::Access::now(site, races::write).place());
}

void async_commit() {
  if (run.settings.sanitize) ++copies::own_queue().committed;
}

// For other threads, this is when the data is written.
inline void land_copies(int64_t groups_left) {
  if (!run.settings.sanitize) return;
  copies::Queue& queue = copies::own_queue();
  for (; !queue.copies.empty() && queue.copies.front().group + groups_left < queue.committed; queue.copies.pop_front()) {
    const copies::Copy& copy = queue.copies.front();
    copies::mark(copy, -1);
    record_across_pages(copy.to, copy.bytes, races::write, copy.site);
  }
}

void async_wait(unsigned groups_left) { land_copies(groups_left); }

double dot(const double* a, const double* b, size_t count) {
  double sums[4] = {};
  size_t at = 0;
  for (; at + 4 <= count; at += 4)
    for (int part = 0; part < 4; ++part) sums[part] += a[at + part] * b[at + part];
  for (; at < count; ++at) sums[0] += a[at] * b[at];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

void warp_product(unsigned depth, const Entry* a, unsigned a_count, const Entry* b, unsigned b_count, Entry* sums, unsigned count) {
  // Each warp has two sets of matrices, as one lane may fill the next while another still reads the last.
  static double matrices[most_threads / 32][2][2][32 * 64];
  auto& [left, right] = matrices[current->number / 32][current->products++ % 2];
  for (const Entry* entry = a; entry < a + a_count; ++entry) left[entry->row * depth + entry->column] = entry->value;
  for (const Entry* entry = b; entry < b + b_count; ++entry) right[entry->row * depth + entry->column] = entry->value;
  meet(~0u, 0, KV_CALLER);
  for (Entry* sum = sums; sum < sums + count; ++sum) sum->value += dot(left + sum->row * depth, right + sum->column * depth, depth);
  run.spent += count * depth / 2 + 4 * (a_count + b_count + count);
}

}  // namespace kv
