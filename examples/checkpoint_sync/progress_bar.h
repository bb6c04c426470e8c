#ifndef EXAMPLES_CHECKPOINT_SYNC_PROGRESS_BAR_H_
#define EXAMPLES_CHECKPOINT_SYNC_PROGRESS_BAR_H_

#include <cstdint>

namespace programs {

// A bar on stderr, if that is a terminal. The destructor erases it.
class ProgressBar {
 public:
  ProgressBar(uint64_t total_bytes, bool wanted);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Show(uint64_t done_bytes);

 private:
  uint64_t total_bytes_;
  bool visible_;
  int drawn_width_ = 0;
};

}  // namespace programs

#endif  // EXAMPLES_CHECKPOINT_SYNC_PROGRESS_BAR_H_
