// The memory that this process may use.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iomanip>

#include "common/errors.h"

namespace gnnops {
namespace {

// What is left under the limits of `ulimit -v` and `ulimit -d`.
int64_t left_by_rlimits() {
  int64_t left = INT64_MAX;
  for (const auto& [resource, column] : {std::pair{RLIMIT_AS, 0}, std::pair{RLIMIT_DATA, 5}}) {
    rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > rlim_t{INT64_MAX}) continue;
    std::ifstream sizes("/proc/self/statm");
    int64_t pages = 0;
    for (int i = 0; i <= column; ++i) sizes >> pages;
    left = std::min(left, int64_t(limit.rlim_cur) - pages * sysconf(_SC_PAGESIZE));
  }
  return std::max<int64_t>(left, 0);
}

}  // namespace

std::string describe_bytes(double bytes) {
  const char* units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  int unit = 0;
  for (; bytes >= 1024 && unit < 6; ++unit) bytes /= 1024;
  std::ostringstream text;
  text << (bytes < 1024 ? std::fixed : std::scientific) << std::setprecision(unit > 0) << bytes
       << ' ' << units[unit];
  return text.str();
}

int64_t cgroup_memory(const std::string& root) {
  int64_t least = INT64_MAX;
  // A group's limit holds for all groups below it. A container may see only the last few of them.
  const auto climb = [&](const std::string& mount, std::string group, const char* file) {
    for (;; group.resize(group.rfind('/'))) {
      if (int64_t limit; std::ifstream(root + mount + group + file) >> limit) {
        least = std::min(least, limit);
      }
      if (group.find('/') == group.npos) return;
    }
  };
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // number:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == line.npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (controllers.empty()) {
      climb("/sys/fs/cgroup", line.substr(second + 1), "/memory.max");
    } else if (("," + controllers + ",").find(",memory,") != line.npos) {
      climb("/sys/fs/cgroup/" + controllers, line.substr(second + 1), "/memory.limit_in_bytes");
    }
  }
  return least;
}

int64_t host_memory() {
  static const int64_t fixed =
      std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), cgroup_memory(""));
  return std::min(fixed, left_by_rlimits());
}

void require_host_memory(double bytes, const char* what) {
  if (bytes < kUnchecked) return;
  if (const int64_t limit = host_memory(); bytes > limit) {
    fail<TooLarge>(what, " would need ", describe_bytes(bytes), ", but this process may use ",
                   describe_bytes(limit));
  }
}

}  // namespace gnnops
