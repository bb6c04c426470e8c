#include "examples/common/command_line.h"

#include <getopt.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tensorpipe_like/errors.h"
#include "tensorpipe_like/status_macros.h"
#include "tensorpipe_like/text.h"

namespace programs {
namespace {

namespace tpl = tensorpipe_like;

void PrintFlag(const std::string& spelling, const std::string& help) {
  constexpr size_t kHelpColumn = 24;
  constexpr size_t kWidth = 79;
  std::string line = absl::StrCat("  ", spelling);
  line.resize(std::max(line.size(), kHelpColumn - 1), ' ');
  for (const absl::string_view word : absl::StrSplit(help, ' ')) {
    if (line.size() + 1 + word.size() > kWidth) {
      absl::PrintF("%s\n", line);
      line.assign(kHelpColumn - 1, ' ');
    }
    absl::StrAppend(&line, " ", word);
  }
  absl::PrintF("%s\n", line);
}

}  // namespace

int ExitCodeOf(const absl::Status& status) {
  if (status.ok()) return kExitSuccess;
  const bool is_usage = absl::IsInvalidArgument(status) &&
                        tpl::CauseOf(status) == tpl::Cause::kOther;
  return is_usage ? kExitUsage : kExitFailure;
}

int Conclude(const std::string& program, const absl::Status& status) {
  const bool printed = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  if (!status.ok()) {
    absl::FPrintF(stderr, "%s: %s\n", program, status.message());
  } else if (!printed) {
    absl::FPrintF(stderr, "%s: cannot write to standard output\n", program);
    return kExitFailure;
  }
  const int code = ExitCodeOf(status);
  if (code == kExitUsage) absl::FPrintF(stderr, "Try '%s --help'.\n", program);
  return code;
}

absl::Status ExpectOperands(const Operands& operands,
                            const std::vector<std::string>& names) {
  if (operands.size() < names.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(names[operands.size()], " is missing"));
  }
  if (operands.size() > names.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "unexpected argument ", tpl::Quote(operands[names.size()])));
  }
  return absl::OkStatus();
}

CommandLine::CommandLine(std::string program, std::string introduction)
    : program_(std::move(program)), introduction_(std::move(introduction)) {}

void CommandLine::Add(const std::string& spelling, std::string help,
                      Setter set) {
  const std::pair<std::string, std::string> words =
      absl::StrSplit(spelling, ' ');
  flags_.push_back(
      {words.first, words.second, std::move(help), std::move(set)});
}

void CommandLine::AddSwitch(const std::string& spelling, std::string help,
                            bool& target) {
  Add(spelling, std::move(help), [&target](const std::string& /*value*/) {
    target = true;
    return absl::OkStatus();
  });
}

int CommandLine::Run(int argc, char** argv, const Main& main) {
  // Whoever reads a server's output through a pipe needs its URL at once.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  AddSwitch("--help", "Print this help.", wants_help_);
  const absl::StatusOr<Operands> operands = Parse(argc, argv);
  if (!operands.ok()) return Conclude(program_, operands.status());
  if (!wants_help_) return Conclude(program_, main(*operands));
  PrintHelp();
  return Conclude(program_, absl::OkStatus());
}

absl::StatusOr<Operands> CommandLine::Parse(int argc, char** argv) {
  std::vector<option> options;
  options.reserve(flags_.size() + 1);
  for (const Flag& flag : flags_) {
    options.push_back(
        {flag.name.c_str() + 2,
         flag.value_name.empty() ? no_argument : required_argument, nullptr,
         0});
  }
  options.push_back({});

  // "-" gives operands where they stand, and ":" leaves the errors to us.
  constexpr int kOperand = 1;
  Operands operands;
  while (optind < argc && !wants_help_) {
    const std::string word = argv[optind];
    optarg = nullptr;
    const int found = getopt_long(argc, argv, "-:h", options.data(), nullptr);
    if (found == -1) break;
    if (found == kOperand) {
      operands.push_back(word);
    } else {
      TPL_RETURN_IF_ERROR(Apply(word == "-h" ? "--help" : word, optarg));
    }
  }
  operands.insert(operands.end(), argv + optind, argv + argc);
  return operands;
}

absl::Status CommandLine::Apply(const std::string& word,
                                const char* value) const {
  // Not getopt's own match: the abbreviations that it takes would break
  // scripts whenever a flag is added.
  const std::string name = word.substr(0, word.find('='));
  const auto flag =
      std::find_if(flags_.begin(), flags_.end(),
                   [&](const Flag& each) { return each.name == name; });
  if (flag == flags_.end()) {
    return absl::InvalidArgumentError("unknown flag " + tpl::Quote(name));
  }
  if (flag->value_name.empty()) {
    if (name != word)
      return absl::InvalidArgumentError(name + " takes no value");
    return flag->set("");
  }
  if (value == nullptr || *value == '\0') {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " needs a value: ", flag->value_name));
  }
  const absl::Status status = flag->set(value);
  return status.ok() ? status : tpl::Annotate(status, name);
}

void CommandLine::PrintHelp() const {
  absl::PrintF("%s\nFlags:\n", introduction_);
  for (const Flag& flag : flags_) {
    PrintFlag(absl::StrCat(flag.name, " ", flag.value_name), flag.help);
  }
  absl::PrintF(
      "\nExit status: 0 on success, 1 on failure, 2 on wrong usage.\n");
}

}  // namespace programs
