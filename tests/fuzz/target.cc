#include "tests/fuzz/target.h"

#include <clocale>
#include <cstdio>
#include <cstdlib>
#include <cwchar>
#include <fstream>

extern "C" size_t __sanitizer_get_current_allocated_bytes();

namespace tensorpipe_like::fuzz {

void Fail(std::string_view what, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: failed: %.*s\n", file, line,
               static_cast<int>(what.size()), what.data());
  std::abort();
}

// By the C library's decoder, so that it shares no mistake with Printable().
void CheckPrintable(std::string_view line) {
  std::mbstate_t state = {};
  for (std::string_view rest = line; !rest.empty();) {
    wchar_t c = 0;
    const size_t size = std::mbrtowc(&c, rest.data(), rest.size(), &state);
    if (size > rest.size() || c < 0x20 || (c >= 0x7f && c < 0xa0) ||
        (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069)) {
      Fail("not printable: " + std::string(line), __FILE__, __LINE__);
    }
    rest.remove_prefix(size);
  }
}

size_t HeapBytes() { return __sanitizer_get_current_allocated_bytes(); }

}  // namespace tensorpipe_like::fuzz

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  FUZZ_CHECK(std::setlocale(LC_CTYPE, "C.UTF-8") != nullptr);
  constexpr std::string_view kFlag = "--seeds=";
  const std::string argument = *argc == 2 ? (*argv)[1] : "";
  if (!argument.starts_with(kFlag)) return 0;
  int count = 0;
  for (const std::string& seed : tensorpipe_like::fuzz::Seeds()) {
    std::ofstream file(argument.substr(kFlag.size()) + "/seed-" +
                       std::to_string(count++));
    FUZZ_CHECK((file << seed).flush().good());
  }
  std::exit(0);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = tensorpipe_like::fuzz;
  fuzz::Run(fuzz::Script({reinterpret_cast<const char*>(data), size}));
  return 0;
}
