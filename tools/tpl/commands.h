// The tool's commands. Each takes the command line from its own name on, and
// gives the exit code.
#ifndef TOOLS_TPL_COMMANDS_H_
#define TOOLS_TPL_COMMANDS_H_

namespace programs {

int InfoCommand(int argc, char** argv);
int ServeCommand(int argc, char** argv);
int PingCommand(int argc, char** argv);
int BenchCommand(int argc, char** argv);

}  // namespace programs

#endif  // TOOLS_TPL_COMMANDS_H_
