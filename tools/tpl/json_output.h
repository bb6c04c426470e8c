// The --json form of each command. Scripts depend on it: add keys, but never
// rename or remove one.
#ifndef TOOLS_TPL_JSON_OUTPUT_H_
#define TOOLS_TPL_JSON_OUTPUT_H_

#include <optional>
#include <string>
#include <vector>

#include "tools/tpl/reports.h"

namespace programs {

void PrintInfoJson(const HostReport& host);
void PrintPingJson(const LinkReport& link, const EchoReport& echo);

// In two steps, since the sweep may run in another process.
std::string SweepJson(const LinkReport& link,
                      const std::vector<BenchRow>& rows);
void PrintBenchJson(const std::string& sweep_json,
                    const std::optional<CeilingReport>& ceilings = {});

}  // namespace programs

#endif  // TOOLS_TPL_JSON_OUTPUT_H_
