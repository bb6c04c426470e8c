#ifndef BENCHMARKS_LOAD_REPORT_H_
#define BENCHMARKS_LOAD_REPORT_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "examples/common/timings.h"

namespace programs {

struct Mark {
  static Mark AtMost(double limit) { return {limit, true}; }
  static Mark AtLeast(double limit) { return {limit, false}; }

  double limit;
  bool is_ceiling;
};

struct Row {
  std::string what;
  std::string subject;
  std::string baseline;
  double figure;
  std::string unit;
  std::optional<Mark> mark = {};
};

// Times of a subject and its baseline, taken in turns. The machine drifts, so
// they are compared within each turn.
class Comparison {
 public:
  void AddTurn(absl::Duration subject, absl::Duration baseline);

  // The medians of the times and of the turns' ratios.
  Row Ratio(std::string what, std::optional<Mark> mark);

 private:
  Timings subjects_;
  Timings baselines_;
  std::vector<double> ratios_;
};

// Prints the table, and counts the marks that were missed.
class Report {
 public:
  explicit Report(bool judges) : judges_(judges) {}

  static void PrintHeading(const std::string& title, const std::string& subject,
                           const std::string& baseline);
  void Print(const Row& row);

  int missed_marks() const { return missed_marks_; }

 private:
  bool judges_;
  int missed_marks_ = 0;
};

}  // namespace programs

#endif  // BENCHMARKS_LOAD_REPORT_H_
