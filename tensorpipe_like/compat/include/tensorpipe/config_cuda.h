// Each says that a factory exists. isViable() says whether its back end works.
#ifndef TENSORPIPE_CONFIG_CUDA_H_
#define TENSORPIPE_CONFIG_CUDA_H_

#define TENSORPIPE_HAS_CUDA_IPC_CHANNEL 1
#define TENSORPIPE_HAS_CUDA_GDR_CHANNEL 1

#endif  // TENSORPIPE_CONFIG_CUDA_H_
