#include "pjrt/runtime/device_threads.h"

#include <map>
#include <thread>
#include <utility>

namespace npu {
namespace {

thread_local bool in_device_thread = false;

class Worker {
 public:
  Worker() { std::thread(&Worker::Serve, this).detach(); }

  void Start(std::function<void()> task) {
    std::lock_guard lock(mutex_);
    task_ = std::move(task);
    given_.notify_one();
  }

 private:
  void Serve() {
    in_device_thread = true;
    while (true) {
      std::unique_lock lock(mutex_);
      given_.wait(lock, [&] { return task_ != nullptr; });
      const std::function<void()> task = std::exchange(task_, nullptr);
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable given_;
  std::function<void()> task_;
};

std::mutex threads_mutex;
auto& workers = *new std::map<const Device*, Worker>;  // HCCL needs a thread to keep its card.

// The jobs of one `Run`. To them it is the host, which interrupts them once one has failed.
class Shift : public Host {
 public:
  Shift(size_t count, const Host& host) : host_(host), working_(count) {}

  void Call(size_t function, const Arrays& inputs, Arrays& outputs) const override {
    host_.Call(function, inputs, outputs);
  }

  void CheckInterrupt() const override {
    if (std::lock_guard lock(mutex_); failure_) throw Error(Code::kAborted, "another NPU failed");
  }

  void Finish(const Status& status) {
    std::lock_guard lock(mutex_);
    KeepCause(failure_, status);
    if (--working_ == 0 || status) changed_.notify_one();
  }

  Status Supervise(std::function<void()> on_failure) {
    std::unique_lock lock(mutex_);
    while (working_ > 0 || (failure_ && on_failure)) {
      if (failure_ && on_failure) {
        lock.unlock();
        std::exchange(on_failure, nullptr)();
        lock.lock();
      } else if (changed_.wait_for(lock, kInterruptPeriod) == std::cv_status::timeout &&
                 !failure_) {
        lock.unlock();
        const Status interrupted = Attempt([&] { host_.CheckInterrupt(); });
        lock.lock();
        KeepCause(failure_, interrupted);
      }
    }
    return failure_;
  }

 private:
  const Host& host_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  size_t working_;
  Status failure_;
};

}  // namespace

DeviceThreads::DeviceThreads() : held_(true) {
  RefuseIfForked();
  if (in_device_thread) {
    throw Error(Code::kFailedPrecondition,
                "a callback of a program on several NPUs cannot run a program with collectives");
  }
  threads_mutex.lock();
}

DeviceThreads::DeviceThreads(std::try_to_lock_t)
    : held_(!in_device_thread && threads_mutex.try_lock()) {}

DeviceThreads::~DeviceThreads() {
  if (held_) threads_mutex.unlock();
}

void DeviceThreads::Run(std::span<Device* const> cards, const Host& host, const Job& job,
                        const std::function<void()>& on_failure) {
  Shift shift(cards.size(), host);
  for (size_t i = 0; i < cards.size(); ++i) {
    workers[cards[i]].Start([&, i] { shift.Finish(Attempt([&] { job(i, shift); })); });
  }
  if (const Status failure = shift.Supervise(on_failure)) throw Error(*failure);
}

}  // namespace npu
