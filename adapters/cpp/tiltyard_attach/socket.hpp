// A TCP connection that never blocks, on Windows and on POSIX systems.
#pragma once

#include <cerrno>
#include <memory>
#include <string>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <winsock2.h>
#include <ws2tcpip.h>
#ifdef _MSC_VER
#pragma comment(lib, "ws2_32.lib")
#endif
#else
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#endif

namespace tiltyard::wire {

#ifdef _WIN32
using Handle = SOCKET;
constexpr Handle kNoSocket = INVALID_SOCKET;

struct Network {
  Network() {
    WSADATA unused;
    WSAStartup(MAKEWORD(2, 2), &unused);
  }
  ~Network() { WSACleanup(); }
};

inline void close_socket(Handle handle) { closesocket(handle); }
inline bool would_block() { return WSAGetLastError() == WSAEWOULDBLOCK; }
inline void stop_blocking(Handle handle) {
  u_long on = 1;
  ioctlsocket(handle, FIONBIO, &on);
}

// WSAPoll would not report a connection that fails, before Windows 10's version 2004.
inline bool wait_for(Handle handle, bool or_writable, int milliseconds) {
  if (handle == kNoSocket) return Sleep(milliseconds), false;
  fd_set readable{1, {handle}}, writable{or_writable, {handle}}, failed{1, {handle}};
  timeval limit{milliseconds / 1000, milliseconds % 1000 * 1000};
  return select(0, &readable, &writable, &failed, &limit) > 0;
}
#else
using Handle = int;
constexpr Handle kNoSocket = -1;

struct Network {};

inline void close_socket(Handle handle) { ::close(handle); }
inline bool would_block() { return errno == EAGAIN || errno == EINPROGRESS || errno == EINTR; }
inline void stop_blocking(Handle handle) {
  fcntl(handle, F_SETFL, O_NONBLOCK);
  fcntl(handle, F_SETFD, FD_CLOEXEC);
}

inline bool wait_for(Handle handle, bool or_writable, int milliseconds) {
  pollfd wanted{handle, static_cast<short>(POLLIN | (or_writable ? POLLOUT : 0)), 0};
  return ::poll(&wanted, 1, milliseconds) > 0;
}
#endif

#ifdef MSG_NOSIGNAL
constexpr int kSendFlags = MSG_NOSIGNAL;  // SIGPIPE would end the editor.
#else
constexpr int kSendFlags = 0;
#endif

class Socket : Network {
 public:
  std::string received, unsent;

  Socket() = default;
  Socket(const Socket&) = delete;
  ~Socket() { close(); }

  bool is_open() const { return handle_ != kNoSocket; }

  // Looks a host up, which may block, and returns whether it was found. It does so only once.
  bool resolve(const std::string& host, int port) {
    addrinfo hints{}, *found = nullptr;
    hints.ai_socktype = SOCK_STREAM;
    if (!addresses_ && getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) == 0) {
      addresses_ = {found, freeaddrinfo};
    }
    return addresses_ != nullptr;
  }

  // Begins to connect to the host's next address.
  void open() {
    address_ = address_ && address_->ai_next ? address_->ai_next : addresses_.get();
    handle_ = ::socket(address_->ai_family, SOCK_STREAM, 0);
    if (!is_open()) return;
    stop_blocking(handle_);
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
#ifdef TCP_KEEPIDLE
    set(IPPROTO_TCP, TCP_KEEPIDLE, 10);
#endif
#ifdef SO_NOSIGPIPE
    set(SOL_SOCKET, SO_NOSIGPIPE, 1);
#endif
    const auto size = static_cast<socklen_t>(address_->ai_addrlen);
    if (::connect(handle_, address_->ai_addr, size) != 0 && !would_block()) close();
  }

  void close() {
    if (is_open()) close_socket(handle_);
    handle_ = kNoSocket;
    received.clear();
    unsent.clear();
  }

  // Waits up to so long for something to do, and returns whether there is.
  bool wait(int milliseconds) const { return wait_for(handle_, !unsent.empty(), milliseconds); }

  // Sends what the system will take. A connection that has ended shows in `receive`.
  void send() {
    if (unsent.empty()) return;
    const auto count = ::send(handle_, unsent.data(), static_cast<int>(unsent.size()), kSendFlags);
    if (count > 0) unsent.erase(0, count);
  }

  // Takes some of what has arrived, and returns false if the connection has ended.
  bool receive() {
    char bytes[16384];
    const auto count = ::recv(handle_, bytes, sizeof bytes, 0);
    if (count > 0) received.append(bytes, count);
    return count > 0 || (count < 0 && would_block());
  }

 private:
  void set(int level, int name, int value) {
    setsockopt(handle_, level, name, reinterpret_cast<const char*>(&value), sizeof value);
  }

  Handle handle_ = kNoSocket;
  std::shared_ptr<addrinfo> addresses_;
  const addrinfo* address_ = nullptr;
};

}  // namespace tiltyard::wire
