#include "kernels/core/cloud/cloud_file_system.h"

#include <optional>
#include <unordered_map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/cloud/gateway.h"
#include "kernels/core/cloud/routes.h"
#include "kernels/core/errors.h"
#include "kernels/core/per_process.h"
#include "kernels/core/status.h"

namespace tf_databuf {
namespace {

constexpr size_t kMaxRememberedFiles = 1 << 18;
constexpr size_t kMaxUploadPiece = 4 << 20;

bool HoldsRows(absl::string_view path) { return absl::EndsWith(path, ".snapshot"); }

int64_t IntegerIn(const GatewayReply& reply, absl::string_view name) {
  return AsInteger(Member(reply.head, name)).value_or(0);
}

GatewayRequest RequestTo(const char* verb, const std::string& path) {
  GatewayRequest request;
  request.head["verb"] = verb;
  request.head["url"] = path;
  if (const Route* route = RouteOf(path)) request.head["settings"] = route->settings;
  return request;
}

absl::StatusOr<Gateway*> GatewayFor(const std::string& path) {
  if (const Route* route = RouteOf(path)) return &Gateway::Get(route->command);
  return absl::UnimplementedError(absl::StrCat(path, " needs tf_databuf's `cloud` extra."));
}

// The reply, unless the line or the store has failed.
absl::StatusOr<GatewayReply> Checked(const std::string& path, absl::StatusOr<GatewayReply> reply) {
  const absl::Status status =
      reply.ok() ? absl::Status(static_cast<absl::StatusCode>(IntegerIn(*reply, "code")),
                                AsString(Member(reply->head, "cause")).value_or(""))
                 : reply.status();
  if (status.ok()) return reply;
  return FileSystemError(status.code(), absl::StrCat(path, ": ", status.message()));
}

absl::StatusOr<GatewayReply> Ask(const GatewayRequest& request, bool is_for_rows = false) {
  const std::string path = request.head["url"].asString();
  TDB_ASSIGN_OR_RETURN(Gateway* const gateway, GatewayFor(path));
  return Checked(path, gateway->Exchange(request, Patience(is_for_rows)));
}

// An upload has a line of its own. If that closes early, the object does not appear.
class Upload : public WritableFile {
 public:
  static absl::StatusOr<std::unique_ptr<WritableFile>> Begin(const char* verb,
                                                             const std::string& path) {
    TDB_ASSIGN_OR_RETURN(Gateway* const gateway, GatewayFor(path));
    TDB_ASSIGN_OR_RETURN(GatewayLine line, gateway->NewLine());
    auto upload = std::make_unique<Upload>(path, std::move(line));
    TDB_RETURN_IF_ERROR(upload->Send(verb, ""));
    return upload;
  }

  Upload(std::string path, GatewayLine line) : path_(std::move(path)), line_(std::move(line)) {}

  absl::Status Append(absl::string_view bytes) override {
    for (size_t done = 0; done < bytes.size(); done += kMaxUploadPiece) {
      TDB_RETURN_IF_ERROR(Send("write", bytes.substr(done, kMaxUploadPiece)));
    }
    return status_;
  }

  absl::Status Close() override {
    if (line_) status_ = Send("finish", "");
    line_.reset();
    return status_;
  }

 private:
  absl::Status Send(const char* verb, absl::string_view bytes) {
    TDB_RETURN_IF_ERROR(status_);
    if (!line_) return absl::FailedPreconditionError(absl::StrCat(path_, " is closed."));
    GatewayRequest request = RequestTo(verb, path_);
    request.body = bytes;
    return status_ = Checked(path_, line_->Exchange(request, Patience(false))).status();
  }

  const std::string path_;
  std::optional<GatewayLine> line_;
  absl::Status status_;
};

// The version that each file of rows had when it was last looked at, as readers do on opening it.
class Versions {
 public:
  void Set(const std::string& path, int64_t version) {
    MutexLock lock(mutex_);
    if (versions_.size() >= kMaxRememberedFiles) versions_.clear();
    versions_[path] = version;
  }

  std::optional<int64_t> Of(const std::string& path) {
    MutexLock lock(mutex_);
    const auto found = versions_.find(path);
    return found == versions_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  Mutex mutex_;
  std::unordered_map<std::string, int64_t> versions_ ABSL_GUARDED_BY(mutex_);
};

class Cloud : public ObjectStore {
 public:
  absl::StatusOr<FileStat> Stat(const std::string& path) override {
    TDB_ASSIGN_OR_RETURN(const GatewayReply reply, Ask(RequestTo("stat", path), HoldsRows(path)));
    const int64_t version = IntegerIn(reply, "version");
    if (HoldsRows(path)) versions().Set(path, version);
    return FileStat{IntegerIn(reply, "size"), IntegerIn(reply, "modified_nanos"),
                    IntegerIn(reply, "is_folder") != 0, static_cast<uint64_t>(version)};
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    TDB_ASSIGN_OR_RETURN(const GatewayReply reply, Ask(RequestTo("names", folder)));
    std::vector<std::string> names;
    for (const Json::Value& name : Member(reply.head, "names")) names.push_back(name.asString());
    return names;
  }

  absl::Status Read(const std::string& path, int64_t offset, absl::Span<char> out) override {
    if (out.empty()) return absl::OkStatus();
    const Route* const route = RouteOf(path);
    if (route == nullptr || !route->cache || !HoldsRows(path)) {
      return Fetch(path, offset, out).status();
    }
    std::optional<int64_t> version = versions().Of(path);
    if (!version) {
      TDB_ASSIGN_OR_RETURN(const FileStat stat, Stat(path));
      version = stat.inode;
    }
    const Digest key =
        Digest().Add(path).Add(*version).Add(offset).Add(static_cast<int64_t>(out.size()));
    return route->cache->Fill(key, out, Patience(true), [&]() -> absl::StatusOr<bool> {
      TDB_ASSIGN_OR_RETURN(const int64_t fetched, Fetch(path, offset, out));
      return fetched == *version;
    });
  }

  absl::StatusOr<std::string> Get(const std::string& path, int64_t max_bytes) override {
    GatewayRequest request = RequestTo("get", path);
    request.head["max_bytes"] = max_bytes;
    TDB_ASSIGN_OR_RETURN(GatewayReply reply, Ask(request));
    return std::move(reply.body);
  }

  absl::Status Put(const std::string& path, absl::string_view contents, bool replace) override {
    GatewayRequest request = RequestTo(replace ? "put" : "put_if_absent", path);
    request.body = contents;
    return Ask(request).status();
  }

  bool HasPutIfAbsent(const std::string& trial) override {
    const absl::StatusOr<GatewayReply> reply = Ask(RequestTo("probe", trial));
    return reply.ok() && IntegerIn(*reply, "refused") != 0;
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    return Upload::Begin("create", path);
  }
  absl::StatusOr<std::unique_ptr<WritableFile>> Append(const std::string& path) override {
    return Upload::Begin("extend", path);
  }

  absl::Status Rename(const std::string& from, const std::string& to, bool replace) override {
    TDB_ASSIGN_OR_RETURN(const bool taken, replace ? false : Exists(*this, to));
    if (taken) return absl::AlreadyExistsError(to);
    GatewayRequest request = RequestTo("copy", from);
    request.head["to"] = to;
    TDB_RETURN_IF_ERROR(Ask(request).status());
    return from == to ? absl::OkStatus() : Remove(from);
  }

  absl::Status Remove(const std::string& path) override {
    return Ask(RequestTo("remove", path)).status();
  }

  absl::StatusOr<std::unique_ptr<MappedFile>> Map(const std::string&) override { return nullptr; }
  absl::Status Sync(absl::Span<const std::string>) override { return absl::OkStatus(); }
  absl::Status CreateFolder(const std::string&) override { return absl::OkStatus(); }
  absl::StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string&, LockMode) override {
    return nullptr;
  }

 private:
  // Gives the version that the bytes are of.
  absl::StatusOr<int64_t> Fetch(const std::string& path, int64_t offset, absl::Span<char> out) {
    GatewayRequest request = RequestTo("read", path);
    request.head["offset"] = offset;
    request.head["size"] = static_cast<int64_t>(out.size());
    request.out = out;
    TDB_ASSIGN_OR_RETURN(const GatewayReply reply, Ask(request, HoldsRows(path)));
    if (!reply.filled_out) return EndsEarlyError(path);
    return IntegerIn(reply, "version");
  }

  Versions& versions() {
    return versions_.Get([] { return Versions(); });
  }

  PerProcess<Versions> versions_;
};

}  // namespace

ObjectStore& CloudFileSystem() {
  static ObjectStore* const files = new Cloud;
  return *files;
}

}  // namespace tf_databuf
