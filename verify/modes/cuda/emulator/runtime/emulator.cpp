// The emulator's runtime, as one translation unit: launches, and the calls that Python makes.
#include <link.h>
#include <unwind.h>

#include <mutex>
#include <numeric>
#include <stdexcept>

#include "barriers.h"
#include "libraries.h"
#include "paths.h"
#include "python.h"
#include "signals.h"
#include "wgmma.h"

namespace kv {

bool probing;

namespace {

constexpr size_t default_shared_bytes = 48 << 10;
constexpr size_t largest_transfer = 1 << 30;  // under a budget. Only a dry run has more, and must leave it untouched
constexpr uint64_t heartbeat = 20'000'000;  // see `cost`

std::mutex one_launch;
std::unordered_map<Address, Kernel> kernels;

struct Session {
  python::Unlocked unlocked;
  std::lock_guard<std::mutex> lock{one_launch};

  Session() {
    run = {};
    problems.clear();
    bounds::views.clear();
    forget_ways();
    launching = watching_accesses = true;
  }

  ~Session() { launching = false; }

  void finish() {
    for (const auto& [site, way] : ways) python::call("went", "yII", site.first, site.second, way);
    for (const Problem& p : problems)
      python::call("problem", "yyyKKi", p.check.c_str(), p.kind.c_str(), p.message.c_str(), p.site, p.other_site, int(p.fatal));
    python::call("end", "Ki", run.spent, int(run.partial));
    if (python::raised()) throw std::runtime_error("CUDA error: the emulated launch failed");
  }
};

void check_stream(cudaStream_t stream, Address site) {
  python::call("queued", "yKK", run.name, stream, site);
}

int find_image(dl_phdr_info* library, size_t, void*) {
  size_t bytes = 0;
  for (const auto* part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; ++part)
    if (part->p_type == PT_LOAD) bytes = part->p_vaddr + part->p_memsz;
  if (!library->dlpi_addr || run.kernel - library->dlpi_addr >= bytes) return false;
  run.image = library->dlpi_addr, run.image_bytes = bytes;
  return true;
}

void run_checked_block(uint64_t number, bool may_retry, int& retries) {
  in_long_block = false;
  run.next_review = run.settings.budget ? run.spent + run.settings.budget : UINT64_MAX;
  unwritten::begin_block(run.settings.sanitize && may_retry);
  shared::begin_block(unwritten::usual_poison);
  run_block(number);
  if (unwritten::suspected()) retries += unwritten::retry(number) ? 1000 : 1;
}

void run_grid() {
  const uint64_t count = uint64_t(kv_grid_size.x) * kv_grid_size.y * kv_grid_size.z / run.together, budget = run.settings.budget;
  // Other schedules visit the blocks with a step that is coprime to their count.
  const uint64_t seed = run.settings.schedule;
  uint64_t number = seed ? mix(seed) % count : 0, step = seed ? mix(~seed) % count : 1, last_beat = 0;
  while (std::gcd(step, count) != 1) ++step;
  bool first_ran = false, last_ran = false;
  int retries = 0;
  for (uint64_t done = 0; done < count && !run.stopped; ++done, number = (number + step) % count) {
    if (budget && run.spent > budget / 8 && double(run.spent) / done * count > budget) {
      run.partial = true;
      // What these would read from the blocks that were skipped is not there, so only bounds mean anything.
      races::watching = false;
      if (!first_ran) run_checked_block(0, false, retries);
      if (!last_ran && !run.stopped) run_checked_block(count - 1, false, retries);
      return;
    }
    run.blocks_remain = done + 1 < count;
    run_checked_block(number, retries < (number == count - 1 ? 1000 : 2), retries);
    first_ran |= number == 0;
    last_ran |= number == count - 1;
    if (run.spent - last_beat > heartbeat) {
      last_beat = run.spent;
      run.stopped |= !python::call("advancing", "");
    }
  }
}

void ask_for_description(void (*thread)(void*), void* frame) {
  probing = true;
  thread(frame);
  probing = false;
  Kernel& kernel = kernels[run.kernel];
  kernel.max_threads = run.described.max_threads, kernel.max_cluster = run.described.max_cluster;
  if (run.described.cluster.x) kernel.cluster = run.described.cluster;
  run.described = kernel;
}

enum Permission { skip, start, start_early };  // as in runtime.py

Permission ask_permission(const Config& config) {
  const Kernel& kernel = run.described;
  const uint3 grid = config.grid, size = config.block, asked = config.cluster, fixed = kernel.cluster;
  const size_t shared_limit = kernel.dynamic_bytes < 0 ? default_shared_bytes : kernel.dynamic_bytes;
  return Permission(python::call("begin", "y((III)(III)KKI(III)(III)Iiii)KK", run.name, grid.x, grid.y, grid.z, size.x, size.y, size.z, config.shared_bytes,
                                 shared_limit, kernel.max_threads, asked.x, asked.y, asked.z, fixed.x, fixed.y, fixed.z, kernel.max_cluster,
                                 int(kernel.allows_large_clusters), int(config.is_cooperative), int(config.is_dependent), config.stream, run.site));
}

void group_blocks(const Config& config) {
  const auto count = [](uint3 size) { return uint64_t(size.x) * size.y * size.z; };
  kv_grid_size = config.grid, kv_block_size = config.block;
  run.threads = count(config.block), run.stride = (run.threads + 31) / 32 * 32;
  run.cluster = config.cluster.x ? config.cluster : run.described.cluster.x ? run.described.cluster : uint3{1, 1, 1};
  run.is_cooperative = config.is_cooperative;
  const bool is_one_group = run.is_cooperative && count(run.cluster) == 1 && count(config.grid) * run.stride <= most_threads;
  run.group = is_one_group ? uint3(config.grid) : run.cluster;
  run.together = count(run.group);
}

}  // namespace

void blocks_begin() {
  peers::visits.clear();
  barriers::begin_block();
  if (!clocks::in_use) return;
  in_flight::begin_block(), wgmma::begin_block();
  mbarriers::all.clear(), tma::stores.clear();
}

bool describe(const char* name, unsigned max_threads, unsigned, unsigned max_cluster) {
  run.name = name;
  run.described.max_threads = max_threads, run.described.max_cluster = max_cluster;
  run.kernel = Address(_Unwind_FindEnclosingFunction(__builtin_return_address(0)));
  return true;
}

bool describe_cluster(unsigned x, unsigned y, unsigned z) { return run.described.cluster = {x, y, z}, true; }

void launch(const Config& config, void (*thread)(void*), void* frame, size_t frame_bytes) {
  if (launching) unsupported("a launch from within a kernel");
  Session session;
  run.body = thread, run.frame = frame, run.frame_bytes = frame_bytes, run.site = KV_CALLER;
  ask_for_description(thread, frame);
  check_stream(config.stream, run.site);
  const Permission permission = ask_permission(config);
  if (permission == skip) return session.finish();
  group_blocks(config);
  const bool has_slots = shared::variables.size() + run.together * (shared::at_file_scope.size() + 1) < shared::slot_count;
  if (run.together * run.stride > most_threads || (run.together > 1 && !has_slots)) {
    problems.push_back({"unsupported", "", has_slots ? text("a cluster of more than %u threads", most_threads) : "so many shared variables", run.site, 0, true});
    return session.finish();
  }
  run.dynamic_bytes = config.shared_bytes;
  run.shared_limit = run.described.dynamic_bytes < 0 ? default_shared_bytes : chosen_card.shared_bytes;
  written = {~Address(0), 0};
  pages_read.reset();
  dl_iterate_phdr(find_image, nullptr);
  number_threads();
  shared::begin_launch();
  shared::choose_addresses();
  ordering::begin_launch();
  dependent::begin_launch(permission == start_early);
  std::fill(std::begin(in_flight::proxy_fenced), std::end(in_flight::proxy_fenced), 0);
  if (run.settings.sanitize) bounds::learn_arguments(), races::begin_launch();
  {
    SignalGuard guard;
    run_grid();
  }
  traces::end_launch();
  dependent::earlier = run;
  session.finish();
}

void transfer(const char* name, void* to, const void* from, int fill, size_t bytes, cudaStream_t stream, bool queued) {
  if (!bytes) return;
  Session session;
  const void* pointers[] = {to, from};
  run.name = name, run.frame = pointers, run.frame_bytes = sizeof pointers;
  if (queued) check_stream(stream, KV_CALLER);
  if (!python::call("begin_transfer", "")) return session.finish();
  if (run.settings.sanitize) {
    bounds::learn_arguments();
    bounds::check(Address(to), bytes, true, KV_CALLER);
    if (from) bounds::check(Address(from), bytes, false, KV_CALLER);
  }
  if (!problems.empty()) problems.back().fatal = true;
  else if (run.settings.budget && bytes > largest_transfer) run.partial = true;
  else if (from) memmove(to, from, bytes);
  else memset(to, fill, bytes);
  session.finish();
}

void reject(const char* error) {
  Session session;
  problems.push_back({"launch", "failed call", text("a CUDA call fails: %s", error), KV_CALLER, 0, true});
  session.finish();
}

void lacks(const char* what) {
  Session session;
  problems.push_back({"unsupported", "", what, KV_CALLER, 0, true});
  session.finish();
}

// While it only describes itself, a kernel reads none of its arguments.
Kernel& kernel_at(const void* function) {
  Session session;
  ask_for_description([](void* kernel) { reinterpret_cast<void (*)()>(kernel)(); }, const_cast<void*>(function));
  return kernels[run.kernel];
}

cudaStream_t streams(const char* request, const void* first, const void* second) {
  if (launching) unsupported("a call of the CUDA runtime from within a kernel");
  python::Unlocked unlocked;
  return reinterpret_cast<cudaStream_t>(python::call("stream_request", "yKK", request, first, second));
}

const Card& card() { return chosen_card; }

int& last_error() {
  thread_local int error;
  return error;
}

}  // namespace kv

KV_HOOK void kv_attach(void* supervisor) { kv::python::supervisor = supervisor; }

KV_HOOK void kv_choose_card(const kv::Card* card) { kv::chosen_card = *card; }

KV_HOOK void kv_raise() { kv::python::restore_exception(); }

KV_HOOK void kv_configure(uint64_t budget, uint64_t schedule, bool sanitize) { kv::run.settings = {budget, schedule, sanitize}; }

// `numbers`: the storage's start and end, the view's start and end, bytes an element and a run, then size and stride of each axis.
KV_HOOK void kv_add_view(const char* name, const uint64_t* numbers, size_t count) {
  kv::bounds::View view{name, {numbers[0], numbers[1]}, {numbers[2], numbers[3]}, numbers[4], numbers[5]};
  for (size_t i = 6; i < count; i += 2) view.axes.push_back({numbers[i], numbers[i + 1]});
  kv::bounds::views.push_back(std::move(view));
}

// The file and the offset of a place in compiled code.
KV_HOOK const char* kv_locate(void* site, uint64_t* offset) {
  Dl_info library;
  if (!dladdr(site, &library)) return nullptr;
  *offset = uintptr_t(site) - uintptr_t(library.dli_fbase);
  return library.dli_fname;
}
