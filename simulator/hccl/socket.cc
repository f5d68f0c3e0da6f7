#include "simulator/hccl/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace sim {
namespace {

int Checked(int result) {
  if (result >= 0) return result;
  throw Failure(HCCL_E_TCP_CONNECT,
                "simulated cards must share a host, and its loopback interface failed: " +
                    std::generic_category().message(errno));
}

sockaddr_in Loopback(uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}; }

template <class Transfer>
void TransferAll(size_t bytes, Transfer transfer) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t moved = transfer(done);
    if (moved > 0) {
      done += moved;
    } else if (moved < 0 && errno == EAGAIN) {
      throw Disconnected("did not answer within HCCL's time-out");
    } else if (moved == 0 || errno != EINTR) {
      throw Disconnected("has died or given up");
    }
  }
}

}  // namespace

Socket::Socket(int descriptor) : descriptor_(Checked(descriptor)) {
  const int on = 1;
  setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Socket Socket::Listen() {
  Socket made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = Loopback(0);
  Checked(bind(made.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address));
  Checked(listen(made.descriptor_, SOMAXCONN));
  return made;
}

Socket Socket::Connect(uint16_t port) {
  Socket made(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = Loopback(port);
  Checked(connect(made.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address));
  return made;
}

uint16_t Socket::port() const {
  sockaddr_in address;
  socklen_t size = sizeof address;
  Checked(getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size));
  return ntohs(address.sin_port);
}

std::optional<Socket> Socket::Accept(Duration patience) const {
  pollfd waiting{descriptor_, POLLIN, 0};
  if (poll(&waiting, 1, patience.count()) <= 0) return std::nullopt;
  return Socket(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
}

void Socket::SetPatience(Duration patience) const {
  const timeval limit{patience.count() / 1000, patience.count() % 1000 * 1000};
  for (int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(descriptor_, SOL_SOCKET, option, &limit, sizeof limit);
  }
}

void Socket::Shutdown() const { shutdown(descriptor_, SHUT_RDWR); }

void Socket::Write(const void* data, size_t bytes) const {
  TransferAll(bytes, [&](size_t done) {
    return send(descriptor_, static_cast<const char*>(data) + done, bytes - done, MSG_NOSIGNAL);
  });
}

void Socket::Read(void* data, size_t bytes) const {
  TransferAll(bytes, [&](size_t done) {
    return recv(descriptor_, static_cast<char*>(data) + done, bytes - done, 0);
  });
}

}  // namespace sim
