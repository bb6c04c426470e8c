// Which sanitizers this program is built with.
#ifndef TESTS_SUPPORT_SANITIZERS_H_
#define TESTS_SUPPORT_SANITIZERS_H_

#ifdef __has_feature
#define TPL_HAS_FEATURE(feature) __has_feature(feature)
#else
#define TPL_HAS_FEATURE(feature) 0
#endif

namespace tensorpipe_like::test {

#if defined(__SANITIZE_THREAD__) || TPL_HAS_FEATURE(thread_sanitizer)
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif

#if defined(__SANITIZE_ADDRESS__) || TPL_HAS_FEATURE(address_sanitizer)
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif

}  // namespace tensorpipe_like::test

#endif  // TESTS_SUPPORT_SANITIZERS_H_
