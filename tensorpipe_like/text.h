// Escapes for text that comes from a peer, such as names and metadata.
#ifndef TENSORPIPE_LIKE_TEXT_H_
#define TENSORPIPE_LIKE_TEXT_H_

#include <string>
#include <string_view>

namespace tensorpipe_like {

// Makes a peer's sentence safe to print: it is cut after 1 KiB, and controls,
// invisible characters and invalid UTF-8 become \xNN. What has been escaped
// already is not escaped again.
std::string Printable(std::string_view text);

// The same for a raw name, in double quotes. Quotes and backslashes are escaped
// too, so that the name cannot pose as the text around it.
std::string Quote(std::string_view text);

}  // namespace tensorpipe_like

#endif  // TENSORPIPE_LIKE_TEXT_H_
