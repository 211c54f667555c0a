// Loaded with LD_PRELOAD, it makes chosen I/O calls on the files under one folder fail.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static char folder[4096], kinds[256];
static long first, last;
static int number;
static atomic_long calls, failures;
static atomic_bool armed, unmappable, spares_indexes;
static const char* _Atomic failed_kind = "";

// Of the calls whose kind occurs in `of_kinds` (all, if it is empty), those from `from` to `to`
// fail.
void shim_arm(const char* under, const char* of_kinds, long from, long to, int with_errno) {
  snprintf(folder, sizeof folder, "%s", under);
  snprintf(kinds, sizeof kinds, "%s", of_kinds);
  first = from, last = to, number = with_errno;
  calls = failures = 0;
  armed = 1;
}
void shim_disarm(void) { armed = unmappable = 0; }
void shim_spare_indexes(int spare) { spares_indexes = spare; }
void shim_forbid_mapping(int forbid) { unmappable = forbid; }
long shim_calls(void) { return calls; }
long shim_failures(void) { return failures; }
const char* shim_failed_kind(void) { return failed_kind; }

static int fails_on_path(const char* kind, const char* path) {
  if (!armed || path == NULL || strncmp(path, folder, strlen(folder)) != 0) return 0;
  if (kinds[0] != '\0' && strstr(kinds, kind) == NULL) return 0;
  if (spares_indexes && strcmp(kind, "read") == 0 && strstr(path, ".index") != NULL) return 0;
  const long call = calls++;
  if (call < first || call > last) return 0;
  if (failures++ == 0) failed_kind = kind;
  errno = number;
  return 1;
}

static int fails_on_descriptor(const char* kind, int descriptor) {
  if (!armed || descriptor < 0) return 0;
  char link[64], path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const int before = errno;
  const ssize_t size = readlink(link, path, sizeof path - 1);
  errno = before;
  return size > 0 && fails_on_path(kind, path);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define PATH(kind) fails_on_path(kind, path)
#define DESCRIPTOR(kind) fails_on_descriptor(kind, fd)

#define WRAP(type, name, parameters, arguments, fails, failure) \
  type name parameters {                                        \
    static __typeof__(&name) _Atomic real;                      \
    if (real == NULL) real = REAL(name);                        \
    return (fails) ? failure : real arguments;                  \
  }

#define WRAP_OPEN(name)                                                         \
  int name(const char* path, int flags, ...) {                                  \
    va_list rest;                                                               \
    va_start(rest, flags);                                                      \
    const int has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE; \
    const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                    \
    va_end(rest);                                                               \
    return PATH("open") ? -1 : REAL(name)(path, flags, mode);                   \
  }

// Programs that were built against glibc before 2.33 call these for stat().
int __xstat(int, const char*, struct stat*);
int __xstat64(int, const char*, struct stat64*);

// clang-format off
WRAP_OPEN(open)
WRAP_OPEN(open64)
WRAP(FILE*, fopen, (const char* path, const char* mode), (path, mode), PATH("open"), NULL)
WRAP(FILE*, fopen64, (const char* path, const char* mode), (path, mode), PATH("open"), NULL)
WRAP(DIR*, opendir, (const char* path), (path), PATH("list"), NULL)
WRAP(struct dirent*, readdir, (DIR* d), (d), fails_on_descriptor("list", dirfd(d)), NULL)
WRAP(struct dirent64*, readdir64, (DIR* d), (d), fails_on_descriptor("list", dirfd(d)), NULL)
WRAP(int, access, (const char* path, int mode), (path, mode), PATH("stat"), -1)
WRAP(int, stat, (const char* path, struct stat* out), (path, out), PATH("stat"), -1)
WRAP(int, stat64, (const char* path, struct stat64* out), (path, out), PATH("stat"), -1)
WRAP(int, __xstat, (int v, const char* path, struct stat* out), (v, path, out), PATH("stat"), -1)
WRAP(int, __xstat64, (int v, const char* path, struct stat64* out), (v, path, out), PATH("stat"), -1)
WRAP(int, fstat, (int fd, struct stat* out), (fd, out), DESCRIPTOR("stat"), -1)
WRAP(int, fstatfs, (int fd, struct statfs* out), (fd, out), DESCRIPTOR("stat"), -1)
WRAP(ssize_t, read, (int fd, void* out, size_t n), (fd, out, n), DESCRIPTOR("read"), -1)
WRAP(ssize_t, pread, (int fd, void* out, size_t n, off_t at), (fd, out, n, at), DESCRIPTOR("read"), -1)
WRAP(ssize_t, pread64, (int fd, void* out, size_t n, off64_t at), (fd, out, n, at), DESCRIPTOR("read"), -1)
WRAP(ssize_t, write, (int fd, const void* in, size_t n), (fd, in, n), DESCRIPTOR("write"), -1)
WRAP(size_t, fwrite, (const void* in, size_t size, size_t n, FILE* f), (in, size, n, f), fails_on_descriptor("write", fileno(f)), 0)
WRAP(int, flock, (int fd, int operation), (fd, operation), DESCRIPTOR("flock"), -1)
WRAP(int, mkdir, (const char* path, mode_t mode), (path, mode), PATH("mkdir"), -1)
WRAP(int, rename, (const char* from, const char* path), (from, path), PATH("rename"), -1)
WRAP(int, link, (const char* from, const char* path), (from, path), PATH("link"), -1)
WRAP(int, remove, (const char* path), (path), PATH("remove"), -1)
WRAP(int, unlink, (const char* path), (path), PATH("remove"), -1)
WRAP(int, rmdir, (const char* path), (path), PATH("remove"), -1)
WRAP(void*, mmap, (void* at, size_t n, int access, int flags, int fd, off_t offset), (at, n, access, flags, fd, offset), (unmappable && fd >= 0) || DESCRIPTOR("mmap"), MAP_FAILED)
// clang-format on

// No power fails here, and waiting for the disk would take most of the time.
int fsync(int fd) { return DESCRIPTOR("fsync") ? -1 : 0; }

// NFS reports a full quota when a file is closed. The descriptor is gone, and so are the bytes.
static int loses_bytes(int fd) {
  if (!armed || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY || !DESCRIPTOR("close")) return 0;
  return ftruncate(fd, 0), 1;
}

int close(int fd) {
  const int lost = loses_bytes(fd), result = REAL(close)(fd);
  return lost ? (errno = number, -1) : result;
}

int fclose(FILE* file) {
  const int fd = fileno(file);
  if (armed && fd >= 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY) fflush(file);
  const int lost = loses_bytes(fd), result = REAL(fclose)(file);
  return lost ? (errno = number, EOF) : result;
}
