#ifndef EXAMPLES_COMMON_COMMAND_LINE_H_
#define EXAMPLES_COMMON_COMMAND_LINE_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace programs {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// kInvalidArgument is taken for the user's mistake, since that is how the
// library refuses a malformed URL or the unknown name of a path.
int ExitCodeOf(const absl::Status& status);

// Prints the error, if any, on stderr, and gives the exit code.
int Conclude(const std::string& program, const absl::Status& status);

// The words of a command line that are not flags.
using Operands = std::vector<std::string>;

// A usage error unless there is exactly one operand for each of `names`.
absl::Status ExpectOperands(const Operands& operands,
                            const std::vector<std::string>& names);

// Flags, --help and exit codes, alike in every program.
class CommandLine {
 public:
  using Setter = std::function<absl::Status(const std::string& value)>;
  using Main = std::function<absl::Status(const Operands& operands)>;

  // --help prints `introduction`, and then the flags.
  CommandLine(std::string program, std::string introduction);

  // `spelling` is as --help shows it: "--json", or "--listen URL" for a flag
  // that takes a value.
  void Add(const std::string& spelling, std::string help, Setter set);
  void AddSwitch(const std::string& spelling, std::string help, bool& target);

  // `parse` turns text into an absl::StatusOr of what `target` holds.
  template <typename Target, typename Parser>
  void AddValue(const std::string& spelling, const std::string& help,
                Target& target, Parser parse) {
    Add(spelling, help,
        [&target, parse = std::move(parse)](const std::string& text) {
          auto value = parse(text);
          if (value.ok()) target = *value;
          return value.status();
        });
  }

  // Sets the flags, calls `main`, and gives the exit code.
  int Run(int argc, char** argv, const Main& main);

 private:
  struct Flag {
    std::string name;
    std::string value_name;  // Empty for a switch.
    std::string help;
    Setter set;
  };

  absl::StatusOr<Operands> Parse(int argc, char** argv);
  absl::Status Apply(const std::string& word, const char* value) const;
  void PrintHelp() const;

  std::string program_;
  std::string introduction_;
  std::vector<Flag> flags_;
  bool wants_help_ = false;
};

}  // namespace programs

#endif  // EXAMPLES_COMMON_COMMAND_LINE_H_
