#ifndef TENSORPIPE_TRANSPORT_LISTENER_H_
#define TENSORPIPE_TRANSPORT_LISTENER_H_

namespace tensorpipe::transport {

// What transport::Context::listen() gives. It takes no connections, and is only
// an argument for channel::mpt::create().
class Listener {};

}  // namespace tensorpipe::transport

#endif  // TENSORPIPE_TRANSPORT_LISTENER_H_
