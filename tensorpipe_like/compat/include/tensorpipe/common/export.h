#ifndef TENSORPIPE_COMMON_EXPORT_H_
#define TENSORPIPE_COMMON_EXPORT_H_

// Marks what a shared build of the library exports.
#define TENSORPIPE_EXPORT __attribute__((visibility("default")))

#endif  // TENSORPIPE_COMMON_EXPORT_H_
