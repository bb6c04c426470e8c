#include "channels/cpu/ucx/ucx_library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace tensorpipe_like::channels {
namespace {

// The first that takes a memory handle with a request.
constexpr unsigned kUcxMajor = 1;
constexpr unsigned kOldestUcxMinor = 13;

// From here on, ucp_config_modify() wants a transport's name before its
// setting.
constexpr unsigned kFirstUcxMinorWithPrefixes = 17;

// As it is loaded, UCX takes over signals and patches mmap(). Only variables
// can stop that.
constexpr std::array kQuietUcxSettings = {
    "UCX_HANDLE_ERRORS=none",      "UCX_ERROR_SIGNALS=",
    "UCX_DEBUG_SIGNO=0",           "UCX_MEM_EVENTS=n",
    "UCX_MEM_MMAP_HOOK_MODE=none", "UCX_MEM_MALLOC_HOOKS=n",
    "UCX_MEM_MALLOC_RELOC=n",      "UCX_MEM_CUDA_HOOK_MODE=none",
    "UCX_MEMTYPE_CACHE=n",         "UCX_VFS_ENABLE=n"};

// With UCX's own values, its TCP transport can crash when a peer goes away.
constexpr std::array<std::pair<const char*, const char*>, 2>
    kSafeUcxTcpSettings = {{
        // A connection that fails in a blocking connect is used after its free.
        {"CONN_NB", "y"},
        // A zero-copy write that fails halfway is completed twice.
        {"MAX_IOV", "0"},
    }};

// The hooks are one matter: a user who sets any of these gets all of UCX's own.
bool IsLeftToUser(std::string_view setting) {
  const std::string name(setting.substr(0, setting.find('=')));
  return std::getenv(name.c_str()) != nullptr ||
         (name.starts_with("UCX_MEM") &&
          std::getenv("UCX_MEM_EVENTS") != nullptr);
}

// UCX is never unloaded. While it is loaded for the first time, the environment
// is a copy with those settings. Unlike setenv(), that cannot crash another
// thread's getenv(), as long as the copy stays.
void* LoadQuietly(const char* file) {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  static std::mutex mutex;
  static std::vector<char*> copy;
  const std::lock_guard lock(mutex);
  if (void* loaded = dlopen(file, kFlags | RTLD_NOLOAD)) return loaded;
  copy.clear();
  for (char** each = environ; each != nullptr && *each != nullptr; ++each) {
    copy.push_back(*each);
  }
  for (const char* setting : kQuietUcxSettings) {
    if (!IsLeftToUser(setting)) copy.push_back(const_cast<char*>(setting));
  }
  copy.push_back(nullptr);
  char** const original = std::exchange(environ, copy.data());
  void* const loaded = dlopen(file, kFlags);
  if (environ == copy.data()) environ = original;
  return loaded;
}

}  // namespace

std::string CaptureUcxText(absl::FunctionRef<void(FILE*)> print) {
  std::string text(size_t{16} << 10, '\0');
  if (FILE* const file = fmemopen(text.data(), text.size(), "w")) {
    print(file);
    std::fclose(file);
  }
  return text;
}

absl::StatusOr<std::shared_ptr<UcxLibrary>> LoadUcx() {
  // For the threads that UCX starts.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  const absl::Cleanup unblock = [&previous] {
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  };
  auto library = std::make_shared<UcxLibrary>();
  TPL_RETURN_IF_ERROR(library->Open());
  return library;
}

UcxLibrary::~UcxLibrary() {
  if (context_ != nullptr) ucp_cleanup(context_);
}

absl::Status UcxLibrary::Open() {
  TPL_RETURN_IF_ERROR(FindFunctions());
  TPL_RETURN_IF_ERROR(CheckVersion());
  TPL_RETURN_IF_ERROR(CreateContext(/*set_up_tcp=*/true));
  // Each worker would warn of a setting that no transport takes.
  if (!HasTcp()) {
    ucp_cleanup(std::exchange(context_, nullptr));
    TPL_RETURN_IF_ERROR(CreateContext(/*set_up_tcp=*/false));
  }
  ucp_context_attr_t attributes = {};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  TPL_RETURN_IF_ERROR(
      ToStatus(ucp_context_query(context_, &attributes), "ucp_context_query"));
  takes_gpu_memory_ =
      (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
  return absl::OkStatus();
}

absl::Status UcxLibrary::CreateContext(bool set_up_tcp) {
  ucp_config_t* config = nullptr;
  TPL_RETURN_IF_ERROR(
      ToStatus(ucp_config_read(nullptr, nullptr, &config), "ucp_config_read"));
  const absl::Cleanup release = [&] { ucp_config_release(config); };
  if (set_up_tcp) TPL_RETURN_IF_ERROR(SetUpTcp(config));
  ucp_params_t parameters = {};
  parameters.field_mask =
      UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  parameters.mt_workers_shared = 1;
  ucp_context_h context = nullptr;
  TPL_RETURN_IF_ERROR(ToStatus(ucp_init_version(kUcxMajor, kOldestUcxMinor,
                                                &parameters, config, &context),
                               "ucp_init"));
  context_ = context;
  return absl::OkStatus();
}

absl::Status UcxLibrary::SetUpTcp(ucp_config_t* config) const {
  const char* prefix =
      minor_version_ < kFirstUcxMinorWithPrefixes ? "" : "TCP_";
  for (const auto& [name, value] : kSafeUcxTcpSettings) {
    if (std::getenv(absl::StrCat("UCX_TCP_", name).c_str()) != nullptr)
      continue;
    TPL_RETURN_IF_ERROR(ToStatus(
        ucp_config_modify(config, absl::StrCat(prefix, name).c_str(), value),
        "ucp_config_modify"));
  }
  return absl::OkStatus();
}

// A line reads "#   resource 0  :  md 0  dev 0  flags -- tcp/eth0".
bool UcxLibrary::HasTcp() const {
  return absl::StrContains(CaptureUcxText([this](FILE* file) {
                             ucp_context_print_info(context_, file);
                           }),
                           " tcp/");
}

absl::Status UcxLibrary::FindFunctions() {
  const char* file = std::getenv("TPL_UCX_LIBRARY");
  if (file == nullptr || *file == '\0') file = "libucp.so.0";
  void* const loaded = LoadQuietly(file);
  if (loaded == nullptr) {
    const char* reason = dlerror();
    return absl::UnavailableError(absl::StrCat(
        "cannot load UCX: ", Printable(reason == nullptr ? file : reason)));
  }
#define TPL_FIND(name)                                             \
  (name) = reinterpret_cast<decltype(name)>(dlsym(loaded, #name)); \
  if ((name) == nullptr) {                                         \
    return absl::UnavailableError(                                 \
        absl::StrCat(Quote(file), " has no " #name));              \
  }
  TPL_UCX_FUNCTIONS(TPL_FIND)
#undef TPL_FIND
  return absl::OkStatus();
}

absl::Status UcxLibrary::CheckVersion() {
  unsigned major = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor_version_, &release);
  version_ = absl::StrCat("UCX ", major, ".", minor_version_, ".", release);
  if (major == kUcxMajor && minor_version_ >= kOldestUcxMinor)
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("it needs UCX ", kUcxMajor, ".", kOldestUcxMinor,
                   " or later, and this is ", version_));
}

absl::Status UcxLibrary::ToStatus(ucs_status_t status,
                                  std::string_view call) const {
  if (status == UCS_OK) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(version_, ": ", std::string(call),
                                             ": ", ucs_status_string(status)));
}

UcxLibrary::Registration UcxLibrary::Register(Segment memory, Rights rights) {
  ucp_mem_map_params_t parameters = {};
  parameters.field_mask =
      UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
  parameters.address = memory.data;
  parameters.length = memory.size;
  if (rights == Rights::kRead) {
    parameters.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    parameters.prot =
        UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
  }
  ucp_mem_h handle = nullptr;
  if (ucp_mem_map(context_, &parameters, &handle) != UCS_OK) return nullptr;
  return {handle, [self = shared_from_this()](ucp_mem_h each) mutable {
            self->ucp_mem_unmap(self->context_, each);
            self.reset();  // A weak pointer in `blocks_` keeps this function.
          }};
}

UcxLibrary::Registration UcxLibrary::Register(const SharedBlock& block) {
  const std::lock_guard lock(mutex_);
  std::erase_if(blocks_,
                [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<ucp_mem>& known = blocks_[{block.id, block.data}];
  Registration registration = known.lock();
  if (registration == nullptr) {
    known = registration =
        Register({block.data, block.bytes}, Rights::kReadAndWrite);
  }
  return registration;
}

}  // namespace tensorpipe_like::channels
