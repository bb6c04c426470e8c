#ifndef TOOLS_TPL_CEILING_TABLE_H_
#define TOOLS_TPL_CEILING_TABLE_H_

#include "tools/tpl/reports.h"

namespace programs {

void PrintCeilingTable(const CeilingReport& report);

}  // namespace programs

#endif  // TOOLS_TPL_CEILING_TABLE_H_
