// TCP on the loopback interface, and on no other.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>

#include "simulator/hccl/member.h"

namespace sim {

class Disconnected : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Socket {
 public:
  // On a port that the system chooses.
  static Socket Listen();
  static Socket Connect(uint16_t port);

  Socket(Socket&& other) : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~Socket();

  uint16_t port() const;
  std::optional<Socket> Accept(Duration patience) const;
  // How long a read or a write may make no progress. Zero is for ever.
  void SetPatience(Duration patience) const;
  // Ends the reads and writes of any thread, here and at the other end.
  void Shutdown() const;

  // These throw Disconnected.
  void Write(const void* data, size_t bytes) const;
  void Read(void* data, size_t bytes) const;

  template <class T>
  void Write(const T& value) const {
    Write(&value, sizeof value);
  }

  template <class T>
  T Read() const {
    T value;
    Read(&value, sizeof value);
    return value;
  }

 private:
  explicit Socket(int descriptor);

  int descriptor_;
};

}  // namespace sim
