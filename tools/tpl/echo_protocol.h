// What 'tpl ping' and 'tpl bench' say to 'tpl serve', after the greetings. A
// request is one tensor, and its metadata says what the server answers.
#ifndef TOOLS_TPL_ECHO_PROTOCOL_H_
#define TOOLS_TPL_ECHO_PROTOCOL_H_

namespace programs {

inline constexpr char kEchoProtocol[] = "tpl/1";

inline constexpr char kAnswerWithTensor[] = "";
inline constexpr char kAnswerNothing[] = "sink";
inline constexpr char kAnswerEmpty[] = "acknowledge";

// A server that gives up answers with no tensor and the reason as metadata, and
// then closes the pipe.

}  // namespace programs

#endif  // TOOLS_TPL_ECHO_PROTOCOL_H_
