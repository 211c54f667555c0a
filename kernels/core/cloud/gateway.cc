#include "kernels/core/cloud/gateway.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "kernels/core/errors.h"
#include "kernels/core/per_process.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr int kMillisBetweenChecks = 50;
constexpr int kTries = 3;

struct SocketPair {
  OwnedDescriptor ours, theirs;
};

absl::StatusOr<SocketPair> NewSocketPair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return ErrnoError(errno, "Cannot reach the process that speaks to object stores");
  }
  return SocketPair{OwnedDescriptor(ends[0]), OwnedDescriptor(ends[1])};
}

bool PassThrough(const OwnedDescriptor& door, const OwnedDescriptor& passed) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int number = passed.get();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  return TEMP_FAILURE_RETRY(sendmsg(door.get(), &message, MSG_NOSIGNAL)) == 1;
}

absl::Status EndedError() {
  return absl::UnavailableError("The process that speaks to object stores has ended.");
}

}  // namespace

absl::StatusOr<GatewayReply> GatewayLine::Exchange(const GatewayRequest& request,
                                                   const Patience& patience) {
  TDB_RETURN_IF_ERROR(patience.Check());
  std::string head = FormatJson(request.head);
  uint64_t sizes[2] = {head.size(), request.body.size()};
  const absl::Span<char> prefix(reinterpret_cast<char*>(sizes), sizeof sizes);
  TDB_RETURN_IF_ERROR(Send(head.insert(0, prefix.data(), prefix.size()), patience));
  TDB_RETURN_IF_ERROR(Send(request.body, patience));

  GatewayReply reply;
  TDB_RETURN_IF_ERROR(Receive(prefix, patience));
  head.resize(sizes[0]);
  TDB_RETURN_IF_ERROR(Receive(absl::MakeSpan(head), patience));
  reply.filled_out = sizes[1] == request.out.size();
  if (!reply.filled_out) reply.body.resize(sizes[1]);
  TDB_RETURN_IF_ERROR(
      Receive(reply.filled_out ? request.out : absl::MakeSpan(reply.body), patience));
  TDB_ASSIGN_OR_RETURN(reply.head, ParseJson(head));
  return reply;
}

absl::Status GatewayLine::Send(absl::string_view bytes, const Patience& patience) {
  while (!bytes.empty()) {
    const ssize_t sent =
        send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    TDB_RETURN_IF_ERROR(AwaitAfter(sent, POLLOUT, patience));
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return absl::OkStatus();
}

absl::Status GatewayLine::Receive(absl::Span<char> out, const Patience& patience) {
  while (!out.empty()) {
    const ssize_t got = recv(socket_.get(), out.data(), out.size(), MSG_DONTWAIT);
    TDB_RETURN_IF_ERROR(AwaitAfter(got, POLLIN, patience));
    if (got > 0) out.remove_prefix(got);
  }
  return absl::OkStatus();
}

absl::Status GatewayLine::AwaitAfter(ssize_t result, short event, const Patience& patience) {
  if (result > 0) return absl::OkStatus();
  if (result == 0 || (errno != EAGAIN && errno != EINTR)) return EndedError();
  pollfd watched{socket_.get(), event, 0};
  return poll(&watched, 1, kMillisBetweenChecks) > 0 ? absl::OkStatus() : patience.Check();
}

Gateway& Gateway::Get(const std::vector<std::string>& command) {
  static auto* const gateway = new PerProcess<Gateway>;
  return gateway->Get([&] { return Gateway(command); });
}

absl::Status Gateway::Start() {
  idle_.clear();
  if (pid_ > 0) waitpid(std::exchange(pid_, 0), nullptr, WNOHANG);
  TDB_ASSIGN_OR_RETURN(SocketPair door, NewSocketPair());
  std::vector<char*> arguments;
  for (const std::string& word : command_) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, door.theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // A job that is told to stop, with all its processes, may still have a checkpoint to upload.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int each : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2}) sigaddset(&blocked, each);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      posix_spawn(&pid_, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Cannot start ", command_[0], " to speak to object stores: ", std::strerror(error)));
  }
  door_ = std::move(door.ours);
  return absl::OkStatus();
}

absl::StatusOr<GatewayLine> Gateway::NewLine() {
  TDB_ASSIGN_OR_RETURN(SocketPair line, NewSocketPair());
  MutexLock lock(mutex_);
  if (!door_.is_open() || !PassThrough(door_, line.theirs)) {
    TDB_RETURN_IF_ERROR(Start());
    if (!PassThrough(door_, line.theirs)) return EndedError();
  }
  return GatewayLine(std::move(line.ours));
}

absl::StatusOr<GatewayLine> Gateway::IdleLine() {
  {
    MutexLock lock(mutex_);
    if (!idle_.empty()) {
      GatewayLine line = std::move(idle_.back());
      idle_.pop_back();
      return line;
    }
  }
  return NewLine();
}

absl::StatusOr<GatewayReply> Gateway::Exchange(const GatewayRequest& request,
                                               const Patience& patience) {
  TDB_RETURN_IF_ERROR(patience.Check());
  for (int tries = 1;; ++tries) {
    TDB_ASSIGN_OR_RETURN(GatewayLine line, tries == 1 ? IdleLine() : NewLine());
    absl::StatusOr<GatewayReply> reply = line.Exchange(request, patience);
    if (reply.ok()) {
      MutexLock lock(mutex_);
      idle_.push_back(std::move(line));
    }
    if (!absl::IsUnavailable(reply.status()) || tries == kTries) return reply;
  }
}

}  // namespace tf_databuf
