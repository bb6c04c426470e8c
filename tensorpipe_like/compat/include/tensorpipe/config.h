// Each says that a factory exists. isViable() says whether its back end works.
#ifndef TENSORPIPE_CONFIG_H_
#define TENSORPIPE_CONFIG_H_

#define TENSORPIPE_HAS_SHM_TRANSPORT 1
#define TENSORPIPE_HAS_IBV_TRANSPORT 1
#define TENSORPIPE_HAS_CMA_CHANNEL 1

#endif  // TENSORPIPE_CONFIG_H_
