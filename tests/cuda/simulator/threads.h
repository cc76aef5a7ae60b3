// The threads of one block. Sanitizers need real ones. Without them, coroutines that take turns at
// the barriers are many times faster.
#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>

struct Index {
  unsigned x;
};

struct Thread {
  Index thread, block;
  bool shares_memory;
};

constexpr int kMostThreads = 1024, kStackBytes = 1 << 18;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

static thread_local Thread current;
static Thread& self() { return current; }

struct Barrier {
  pthread_barrier_t barrier;
  void reset(unsigned count) { pthread_barrier_init(&barrier, nullptr, count); }
  void wait() { pthread_barrier_wait(&barrier); }
};

static void run_threads(unsigned count, void (*work)()) {
  static void (*shared_work)();
  shared_work = work;
  auto start = [](void* number) -> void* {
    current.thread.x = unsigned(reinterpret_cast<unsigned long>(number));
    shared_work();
    return nullptr;
  };
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  pthread_attr_setstacksize(&small_stack, kStackBytes);
  pthread_t running[kMostThreads];
  for (unsigned long n = 0; n < count; ++n)
    if (pthread_create(&running[n], &small_stack, start, reinterpret_cast<void*>(n)))
      __builtin_trap();
  for (unsigned n = 0; n < count; ++n) pthread_join(running[n], nullptr);
}

#else

struct Coroutine : Thread {
  jmp_buf resume;  // swapcontext would make a system call at every turn
  bool ready;
  Coroutine* next_waiting;
  alignas(64) char stack[kStackBytes];
};

static Coroutine coroutines[kMostThreads], *current;
static jmp_buf scheduler;
static Thread& self() { return *current; }

struct Barrier {
  unsigned count, arrived;
  Coroutine* waiting;
  void reset(unsigned threads) { *this = {threads, 0, nullptr}; }
  void wait() {
    current->next_waiting = waiting, waiting = current;
    if (++arrived == count)
      for (arrived = 0; waiting; waiting = waiting->next_waiting) waiting->ready = true;
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
  }
};

static void run_threads(unsigned count, void (*work)()) {
  static void (*shared_work)();
  shared_work = work;
  for (current = coroutines; current < coroutines + count; ++current) {
    current->thread.x = current - coroutines, current->shares_memory = current->ready = false;
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {current->stack, 0, sizeof current->stack};
    makecontext(&start, [] { shared_work(), _longjmp(scheduler, 1); }, 0);
    if (!_setjmp(scheduler)) setcontext(&start);
  }
  for (volatile bool any = true; any;) {
    any = false;
    for (current = coroutines; current < coroutines + count; ++current)
      if (current->ready) {
        any = true, current->ready = false;
        if (!_setjmp(scheduler)) _longjmp(current->resume, 1);
      }
  }
}

#endif
